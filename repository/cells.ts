import { conflict, newNonce, randomFraction, shortened } from '../core/index.js';
import { CELL, decodeDocument, encodeDocument, malformed, versionOf } from '../formats/index.js';
import type { Repository } from './repository.js';
import { retryingDamage } from './verified-read.js';

const MAX_CONTENDED_ATTEMPTS = 100;
const MAX_BACKOFF_MS = 200;

export interface CellState {
  /** Null when the cell is absent or a tombstone. */
  value: Buffer | null;
  version: string | undefined;
  /** The version in its header, where that is more than 1. */
  format?: number;
  /** As `CellValue` has it, when the cell was read. */
  stamp?: string | undefined;
}

/** Gives a cell's next value, null for a tombstone, or `unchanged`. It may run again, even on its own result. */
export type CellChange = (current: Buffer | null) => Buffer | null | 'unchanged';

export function readCell({ backend }: Repository, key: string, signal?: AbortSignal): Promise<CellState> {
  return retryingDamage(backend, key, async () => {
    const stored = await backend.getCell(key, { signal });
    if (!stored) return { value: null, version: undefined };
    const cell = decodeDocument(CELL, stored.bytes);
    if (cell.key !== key) throw malformed('cell', `belongs at ${shortened(cell.key)}`);
    const format = versionOf(stored.bytes);
    return {
      value: cell.value,
      version: stored.version,
      stamp: stored.stamp,
      ...(format > CELL.version && { format }),
    };
  });
}

/** Gives the new version, or undefined when the cell is no longer at `version`. */
export function writeCell(
  { backend, world }: Repository,
  key: string,
  { value, version, format = CELL.version }: CellState,
  signal?: AbortSignal,
): Promise<string | undefined> {
  const bytes = encodeDocument({ ...CELL, version: format }, { key, nonce: newNonce(world), value });
  // A cell is deleted only a week after it became a tombstone.
  return backend.replaceCell(key, bytes, version, { signal, stillExists: true });
}

/** Reads, changes and conditionally writes a cell until that succeeds, and gives its state. `write` may add checks. */
export async function changeCell(
  repository: Repository,
  key: string,
  change: CellChange,
  signal?: AbortSignal,
  write: typeof writeCell = writeCell,
): Promise<CellState> {
  for (let attempt = 0; attempt < MAX_CONTENDED_ATTEMPTS; attempt++) {
    const current = await readCell(repository, key, signal);
    const value = change(current.value);
    if (value === 'unchanged') return current;
    const version = await write(repository, key, { value, version: current.version }, signal);
    if (version !== undefined) return { value, version };
    await repository.world.sleep(randomFraction(repository.world) * Math.min(MAX_BACKOFF_MS, 2 ** attempt), signal);
  }
  throw conflict('contended', `Other writers keep changing ${key}.`, 'Try again when they are done.');
}

/** Lets a listing tell a tombstone by its size, without reading it. */
export function tombstoneBytes(key: string): number {
  return encodeDocument(CELL, { key, nonce: '0'.repeat(32), value: null }).length;
}
