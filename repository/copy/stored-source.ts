import { type ByteRange, forEachConcurrent, mapConcurrent, PAGE_BYTES, present } from '../../core/index.js';
import {
  decodeFrame,
  FRAME_BYTES,
  FRAME_PAGES,
  framePages,
  malformed,
  type PartMap,
  SEGMENT_PAGES,
} from '../../formats/index.js';
import { sameHash } from '../commit/page-table.js';
import type { HashedSource } from '../commit/part-source.js';
import { fetchSegment } from '../pages/maps.js';
import type { StoredPage } from '../pages/moved-pages.js';
import { movedPages, storedPageAt } from '../pages/moved-pages.js';
import { groupIntoRequests } from '../pages/pack-reader.js';
import { groupByPack, type PageHashes } from '../pages/page-hashes.js';
import type { Repository } from '../repository.js';

const CONCURRENT_REQUESTS = 8;
/** Splits a window into several requests, so that one is decoded while the others arrive. */
const REQUEST_FRAMES = 64;

/** A part of another repository, as input to a commit. With `base`, it is a diff over that map of the same repository. */
export function storedSource(
  repository: Repository,
  pageHashes: PageHashes,
  map: PartMap,
  base: PartMap | undefined,
  signal?: AbortSignal,
): HashedSource {
  async function locate(positions: readonly number[]): Promise<Array<StoredPage | undefined>> {
    const indexes = new Set(positions.map((position) => Math.floor(position / SEGMENT_PAGES)));
    const refs = map.segments.filter(({ index }) => indexes.has(index));
    const runs = new Map(
      await mapConcurrent(refs, CONCURRENT_REQUESTS, async (ref) => {
        return [ref.index, (await fetchSegment(repository, ref, signal)).runs] as const;
      }),
    );
    return positions.map((position) =>
      storedPageAt(runs.get(Math.floor(position / SEGMENT_PAGES)) ?? [], position % SEGMENT_PAGES),
    );
  }

  return {
    size: map.size,
    isDiff: base !== undefined,
    async *ranges(): AsyncGenerator<ByteRange> {
      for await (const { positions } of movedPages(repository, base, map, signal)) {
        for (let start = 0, end = 1; start < positions.length; start = end++) {
          while (positions[end] === present(positions[end - 1]) + 1) end++;
          yield { offset: present(positions[start]) * PAGE_BYTES, length: (end - start) * PAGE_BYTES };
        }
      }
    },
    async describe(positions): ReturnType<HashedSource['describe']> {
      const addresses = await locate(positions);
      const hashes = await pageHashes.of(addresses);
      const fill = (pages: Buffer, indexes: readonly number[]): Promise<void> => {
        const wanted = new Set(indexes);
        const wantedAddresses = addresses.map((address, index) => (wanted.has(index) ? address : undefined));
        return fetchPages(repository, wantedAddresses, hashes, pages, signal);
      };
      return { hashes, fill };
    },
  };
}

/** Puts each page at its index in `pages`, once it has been checked against its frame's digest and its own hash. */
async function fetchPages(
  { packs }: Repository,
  addresses: ReadonlyArray<StoredPage | undefined>,
  hashes: Buffer,
  pages: Buffer,
  signal?: AbortSignal,
): Promise<void> {
  const requests = groupByPack(addresses).flatMap(({ pack, indexes }) => {
    const byFrame = new Map<number, number[]>();
    for (const index of indexes) {
      const frame = Math.floor(present(addresses[index]).packPage / FRAME_PAGES);
      if (!byFrame.get(frame)?.push(index)) byFrame.set(frame, [index]);
    }
    const ascending = [...byFrame.keys()].sort((a, b) => a - b);
    return groupIntoRequests(ascending, REQUEST_FRAMES).map((frames) => ({ pack, frames, byFrame }));
  });
  const space = Buffer.allocUnsafeSlow(FRAME_BYTES);
  await forEachConcurrent(requests, CONCURRENT_REQUESTS, ({ pack, frames, byFrame }) =>
    packs.readFrames(
      pack,
      frames,
      (fetched) => {
        for (const { index: frameIndex, digest, stored } of fetched) {
          const frame = decodeFrame(stored, digest, space);
          for (const index of present(byFrame.get(frameIndex))) {
            const slot = present(addresses[index]).packPage % FRAME_PAGES;
            if (!sameHash(frame.hashes, slot, hashes, index)) throw malformed('pack', 'lists a wrong page hash');
            framePages(frame, slot).copy(pages, index * PAGE_BYTES);
          }
        }
      },
      signal,
    ),
  );
}
