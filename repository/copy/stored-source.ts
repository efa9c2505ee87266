import { type ByteRange, forEachConcurrent, PAGE_BYTES, present } from '../../core/index.js';
import {
  type BaseRef,
  decodeWithBases,
  FRAME_BYTES,
  FRAME_PAGES,
  framePages,
  malformed,
  type PartMap,
  slotsOf,
} from '../../formats/index.js';
import type { SimilarHashes } from '../commit/likeness.js';
import { sameHash } from '../commit/page-table.js';
import type { HashedSource } from '../commit/part-source.js';
import { groupIntoRequests } from '../pages/frame-groups.js';
import type { StoredPage } from '../pages/moved-pages.js';
import { locatePages, movedPages } from '../pages/moved-pages.js';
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
      const addresses = await locatePages(repository, map, positions, signal);
      const hashes = await pageHashes.of(addresses);
      const fill = (pages: Buffer, indexes: readonly number[]): Promise<void> => {
        const wanted = new Set(indexes);
        const wantedAddresses = addresses.map((address, index) => (wanted.has(index) ? address : undefined));
        return fetchPages(repository, wantedAddresses, hashes, pages, signal);
      };
      const findSimilar = (indexes: readonly number[]): Promise<SimilarHashes> =>
        hashesOfBases(
          repository,
          pageHashes,
          indexes.map((index) => present(addresses[index])),
        );
      return { hashes, fill, findSimilar };
    },
  };
}

/** A page that is in a delta here can be in one there, if the target has the same bases. */
async function hashesOfBases(
  { packs }: Repository,
  pageHashes: PageHashes,
  pages: readonly StoredPage[],
): Promise<SimilarHashes> {
  const basePages: StoredPage[] = [];
  const ofFrames = new Map<BaseRef[], number[]>();
  const ofPages: number[][] = [];
  for (const { pack, packPage } of pages) {
    const bases = pack.hasDeltas && (await packs.table(pack)).frames[Math.floor(packPage / FRAME_PAGES)]?.bases;
    if (bases && !ofFrames.has(bases)) {
      const add = ({ pack, index, mask }: BaseRef): number[] =>
        slotsOf(mask).map((slot) => basePages.push({ pack, packPage: index * FRAME_PAGES + slot }) - 1);
      ofFrames.set(bases, bases.flatMap(add));
    }
    ofPages.push((bases && ofFrames.get(bases)) || []);
  }
  return { hashes: await pageHashes.of(basePages), ofPages };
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
        for (const { index: frameIndex, ...decodable } of fetched) {
          const frame = decodeWithBases(decodable, space);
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
