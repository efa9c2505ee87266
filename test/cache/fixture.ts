import { lstatSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { NodeCache, type PeerSource, type SnapshotReader, type Touch } from '../../cache/index.js';
import { type ByteRange, GiB, PAGE_BYTES } from '../../core/index.js';
import { PosixBackend, type ReadOptions, Repository } from '../../repository/index.js';
import { scratchDir } from '../support/scratch.js';

export interface SeenRead {
  key: string;
  range?: ByteRange;
  bytes: number;
  /** One more than that of any read that had been answered when this one began. */
  placeInRow: number;
}

/** A folder backend that notes reads of snapshot data, and lets a test delay, hold or spoil them. */
export class WatchedBackend extends PosixBackend {
  reads: SeenRead[] = [];
  delayMs = 0;
  before: (read: SeenRead) => Promise<void> | void = () => {};
  spoil: (bytes: Buffer, read: SeenRead) => Buffer = (bytes) => bytes;
  betweenChunks: () => Promise<void> | void = () => {};
  #answeredPlace = 0;

  get bytes() {
    return this.reads.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  get readsInARow() {
    return Math.max(0, ...this.reads.map(({ placeInRow }) => placeInRow));
  }

  override async get(key: string, options: ReadOptions = {}) {
    const read = await this.#begin(key, options);
    const bytes = await super.get(key, options);
    if (!read || !bytes) return bytes;
    read.bytes = bytes.length;
    return this.spoil(bytes, read);
  }

  override async stream(key: string, options: ReadOptions = {}) {
    const read = (await this.#begin(key, options))!;
    const chunks = await super.stream(key, options);
    const backend = this;
    async function* watched() {
      for await (const chunk of chunks!) {
        read.bytes += chunk.length;
        yield backend.spoil(chunk, read);
        await backend.betweenChunks();
      }
    }
    return chunks && watched();
  }

  async #begin(key: string, { range }: ReadOptions) {
    if (!/^(packs|maps)\/|\.hot$/.test(key)) return undefined;
    const read = { key, range, bytes: 0, placeInRow: this.#answeredPlace + 1 };
    this.reads.push(read);
    await this.before(read);
    if (this.delayMs > 0) await delay(this.delayMs);
    this.#answeredPlace = Math.max(this.#answeredPlace, read.placeInRow);
    return read;
  }
}

/** What one process has: a cache of its own, or the folder of an earlier one, in front of a repository's folder. */
export function openNode(
  { backend: { location } }: Repository,
  { cacheDir = scratchDir(), cacheSize = GiB, peers = undefined as PeerSource | undefined } = {},
) {
  const backend = new WatchedBackend(location);
  const repository = new Repository(backend);
  const cache = new NodeCache({ cacheDir, cacheSize }, repository, peers);
  onTestFinished(() => cache[Symbol.asyncDispose]());
  return { backend, repository, cache, cacheDir, cacheSize };
}

/** Distinct pages in an order that depends only on the seed. */
export function scattered(count: number, pageCount: number, seed = 1, part = 'disk'): Touch[] {
  const pages = new Set<number>();
  for (let state = seed; pages.size < count; ) {
    state = (state * 48271) % 0x7fffffff;
    pages.add(state % pageCount);
  }
  return [...pages].map((page) => ({ part, page, count: 1 }));
}

/** Reads one touch after the other, as a guest does, and throws on a wrong byte. */
export async function replay(reader: SnapshotReader, touches: readonly Touch[], expected: Buffer) {
  for (const { part, page, count } of touches) {
    const bytes = await reader.part(part).read(page * PAGE_BYTES, count * PAGE_BYTES);
    const wanted = expected.subarray(page * PAGE_BYTES, (page + count) * PAGE_BYTES);
    if (!bytes.equals(wanted)) throw new Error(`Page ${page} is wrong.`);
  }
}

export function filesUnder(folder: string) {
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name));
  return paths.filter((path) => lstatSync(path).isFile());
}

export function flipBit(path: string, at: (length: number) => number) {
  const bytes = readFileSync(path);
  bytes[Math.floor(at(bytes.length))]! ^= 4;
  writeFileSync(path, bytes);
}
