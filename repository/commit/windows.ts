import { asBuffer, forEachConcurrent, PAGE_BYTES } from '../../core/index.js';
import { runPageJob } from '../pages/workers.js';
import type { DescribedPages, HashedSource, PartSource } from './part-source.js';

/** 16 MiB is enough to hold several sampled hashes, by which the packs that share its pages are found. */
export const WINDOW_PAGES = 4096;
export const WINDOWS_AHEAD = 2;
const CONCURRENT_READS = 8;

/** Pages of a part, read and hashed. With `fill`, `pages` holds only those that it has been asked for. */
export interface Window extends Partial<DescribedPages> {
  /** Where each page lies in the part, in ascending order. */
  positions: number[];
  pages: Buffer;
  /** All zeros for a page of zeros. */
  hashes: Buffer;
}

interface Extent {
  page: number;
  count: number;
}

/** Reads and hashes a source ahead of its consumer. A window's pages are valid until the next is asked for. */
export async function* readWindows(source: PartSource | HashedSource, signal?: AbortSignal): AsyncGenerator<Window> {
  const spare: ArrayBuffer[] = [];
  const ahead: Array<Promise<Window>> = [];
  async function* drain(keep: number): AsyncGenerator<Window> {
    for (const arriving of ahead.splice(0, Math.max(0, ahead.length - keep))) {
      const window = await arriving;
      yield window;
      if (window.pages.buffer instanceof ArrayBuffer) spare.push(window.pages.buffer);
    }
  }
  const started = new Set<Promise<unknown>>();
  try {
    for await (const extents of planWindows(source)) {
      signal?.throwIfAborted();
      const arriving = readWindow(source, extents, spare.pop());
      const settled: Promise<unknown> = arriving.catch(() => {}).then(() => started.delete(settled));
      started.add(settled);
      ahead.push(arriving);
      yield* drain(WINDOWS_AHEAD);
    }
    yield* drain(0);
  } finally {
    await Promise.all(started);
  }
}

async function* planWindows(source: PartSource | HashedSource): AsyncGenerator<Extent[]> {
  let extents: Extent[] = [];
  let room = WINDOW_PAGES;
  let page = 0;
  for await (const { offset, length } of source.ranges()) {
    if (length === 0) continue;
    if (Math.floor(offset / PAGE_BYTES) < page - 1) throw new Error('The ranges of a part are out of order.');
    const end = Math.ceil(Math.min(source.size, offset + length) / PAGE_BYTES);
    for (page = Math.max(page, Math.floor(offset / PAGE_BYTES)); page < end; ) {
      const count = Math.min(room, end - page);
      extents.push({ page, count });
      page += count;
      room -= count;
      if (room > 0) continue;
      yield extents;
      extents = [];
      room = WINDOW_PAGES;
    }
  }
  if (extents.length > 0) yield extents;
}

async function readWindow(
  source: PartSource | HashedSource,
  extents: readonly Extent[],
  spare?: ArrayBuffer,
): Promise<Window> {
  const positions: number[] = [];
  const reads = extents.map(({ page, count }) => {
    const at = positions.length * PAGE_BYTES;
    for (let index = 0; index < count; index++) positions.push(page + index);
    return { at, offset: page * PAGE_BYTES, length: count * PAGE_BYTES };
  });
  const memory = spare ?? new ArrayBuffer(positions.length * PAGE_BYTES);
  const buffer = Buffer.from(memory, 0, positions.length * PAGE_BYTES);
  if ('describe' in source) return { positions, pages: buffer, ...(await source.describe(positions)) };
  await forEachConcurrent(reads, CONCURRENT_READS, async ({ at, offset, length }) => {
    const inPart = Math.min(length, source.size - offset);
    buffer.fill(0, at + inPart, at + length);
    await source.read(buffer.subarray(at, at + inPart), offset);
  });
  const { pages, hashes } = await runPageJob('hash', { pages: buffer }, positions.length, [memory]);
  return { positions, pages: asBuffer(pages), hashes: asBuffer(hashes) };
}
