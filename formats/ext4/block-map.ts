import type { Extent } from './tree.js';
import type { Volume } from './volume.js';

const POINTER_BYTES = 4;
const DIRECT_POINTERS = 12;
const MAX_LEVELS = 3;

/** The data of a file without extents. Its inode points at twelve blocks, and then at trees of one, two and three levels. */
export async function readBlockMap(
  volume: Volume,
  body: Buffer,
  endBlock: number,
  countBytes: (bytes: number) => void,
): Promise<Extent[]> {
  const extents: Extent[] = [];
  let logical = 0;
  const add = (start: number): void => {
    volume.checkRun(start, 1);
    const last = extents.at(-1);
    if (last && last.logical + last.count === logical && last.start + last.count === start) last.count++;
    else {
      countBytes(64);
      extents.push({ logical, start, count: 1 });
    }
    logical++;
  };
  const visit = async (pointers: Buffer, levels: number): Promise<void> => {
    const blocksEach = (volume.blockBytes / POINTER_BYTES) ** levels;
    for (let at = 0; at < pointers.length && logical < endBlock; at += POINTER_BYTES) {
      const block = pointers.readUInt32LE(at);
      if (block === 0) logical += blocksEach;
      else if (levels === 0) add(block);
      else {
        // Even an empty one counts, since every pointer may lead to the same block.
        countBytes(volume.blockBytes);
        await visit(await volume.block(block), levels - 1);
      }
    }
  };
  await visit(body.subarray(0, DIRECT_POINTERS * POINTER_BYTES), 0);
  for (let levels = 1; levels <= MAX_LEVELS; levels++) {
    const at = (DIRECT_POINTERS + levels - 1) * POINTER_BYTES;
    await visit(body.subarray(at, at + POINTER_BYTES), levels);
  }
  return extents;
}
