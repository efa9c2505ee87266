// A sketch is the lowest hashes of a set. Two sets share about as much of them as they share of their members.
import type { XXHashAPI } from 'xxhash-wasm';
import { lazyPackage } from '../../core/index.js';
import type { LayerSketch } from '../../formats/index.js';
import { type PlacedFile, withoutNumbers } from './layer-files.js';

const SKETCH_HASHES = 32;

export type FileHashes = Pick<LayerSketch, 'paths' | 'files'>;

const xxhash = lazyPackage<() => Promise<XXHashAPI>>('xxhash-wasm');
let hasher: Promise<XXHashAPI> | undefined;

/** Sketches a list of files that is still growing. */
export class Sketcher {
  readonly #paths: bigint[] = [];
  readonly #files: bigint[] = [];
  #count = 0;

  constructor(private readonly files: readonly PlacedFile[]) {}

  async soFar(): Promise<FileHashes> {
    hasher ??= xxhash()();
    const { h64 } = await hasher;
    for (const { path, size } of this.files.slice(this.#count)) {
      const pattern = withoutNumbers(path);
      keepLowest(this.#paths, h64(pattern));
      keepLowest(this.#files, h64(pattern, BigInt(size)));
    }
    this.#count = this.files.length;
    const asText = (hash: bigint): string => hash.toString(16).padStart(16, '0');
    return { paths: this.#paths.map(asText), files: this.#files.map(asText) };
  }
}

function keepLowest(lowest: bigint[], hash: bigint): void {
  if (hash >= (lowest[SKETCH_HASHES - 1] ?? Number.POSITIVE_INFINITY) || lowest.includes(hash)) return;
  lowest.splice(lowest.findLastIndex((other) => other < hash) + 1, 0, hash);
  lowest.splice(SKETCH_HASHES);
}

/** About which share of one set's members the other has too. A full sketch says nothing of hashes above its last. */
export function shareIn(own: readonly string[], other: readonly string[]): number {
  const highest = other[SKETCH_HASHES - 1] ?? 'g';
  const comparable = own.filter((hash) => hash <= highest);
  return comparable.filter((hash) => other.includes(hash)).length / Math.max(1, comparable.length);
}
