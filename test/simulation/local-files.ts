import type { LocalFiles } from '../../repository/index.js';
import type { Dice } from './scheduler.js';

/** So that nearly every list is spilled and merged. */
const HELD_BYTES = 600;

function fileOf(bytes: Buffer) {
  return {
    read: ({ offset, length }) => bytes.subarray(offset, offset + length),
    write(added: Buffer, offset: number) {
      bytes = Buffer.concat([bytes.subarray(0, offset), added]);
    },
    [Symbol.dispose]() {},
  };
}

/** The files that a run's collectors share. What they open is often an older version, and sometimes cut or damaged. */
export function unreliableFiles(dice: Dice): LocalFiles {
  const versions = new Map<string, Buffer[]>();
  return {
    heldBytes: HELD_BYTES,
    createScratch: () => fileOf(Buffer.alloc(0)),
    keep: (name, pieces) => void versions.set(name, [Buffer.concat([...pieces]), ...(versions.get(name) ?? [])]),
    openKept(name) {
      const kept = versions.get(name);
      if (!kept) return undefined;
      const bytes = Buffer.from(dice.chance(0.6) ? kept[0] : dice.pick(kept));
      if (bytes.length > 0 && dice.chance(0.1)) bytes[dice.below(bytes.length)] ^= 1;
      return fileOf(dice.chance(0.05) ? bytes.subarray(0, bytes.length >> 1) : bytes);
    },
  };
}
