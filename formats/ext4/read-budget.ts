import { badInput, formatSize, MiB } from '../../core/index.js';
import type { CountBytes } from './inode-reader.js';
import type { ReadShare } from './read-pool.js';

const MAX_ENTRIES = 2_000_000;
const MAX_DEPTH = 512;
const MAX_METADATA_BYTES = 512 * MiB;
/** Roughly what an entry costs in memory besides its name. */
const ENTRY_BYTES = 96;

function overLimit(limit: string): Error {
  const hint = 'Name a folder further down, or check the disk with e2fsck.';
  return badInput('over-limit', `Reading the disk passed the limit of ${limit}.`, hint);
}

/** Bounds the time and the memory of one pass over a disk that a guest wrote. */
export class ReadBudget {
  #entries = 0;
  #metadataBytes = 0;

  constructor(private readonly share?: ReadShare) {}

  readonly countBytes: CountBytes = (bytes) => {
    this.share?.take(bytes);
    this.#metadataBytes += bytes;
    if (this.#metadataBytes > MAX_METADATA_BYTES) {
      throw overLimit(`${formatSize(MAX_METADATA_BYTES)} of paths and attributes`);
    }
  };

  countEntry(): void {
    this.share?.take(ENTRY_BYTES);
    if (++this.#entries > MAX_ENTRIES) throw overLimit(`${MAX_ENTRIES} entries`);
  }

  checkDepth(depth: number): void {
    if (depth > MAX_DEPTH) throw overLimit(`${MAX_DEPTH} levels in a path`);
  }
}
