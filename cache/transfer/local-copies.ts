import type { Settings } from '../../core/index.js';
import { decodeUnnamedPackTable, packDigest } from '../../formats/index.js';
import type { LocalCopies } from '../../repository/index.js';
import { DiskCache } from '../disk/disk-cache.js';
import type { CountedFetcher } from '../fetch/fetcher.js';
import { storedItem } from '../fetch/stored-items.js';

/** For a commit of what this node will read again. */
export function localCopiesOf({ fetcher: { local } }: CountedFetcher): LocalCopies {
  return {
    findSegment: (digest) => local.segment(digest),
    keepSegment: (digest, bytes) => local.disk.put([{ kind: 'segment', digest, bytes }], 'hot'),
    keepPack: (pack) => putPack(local.disk, pack),
  };
}

/** Puts a pack that this node has just committed in its cache, so that peers need not ask the store for it. */
export function keepPack(settings: Settings, pack: Buffer): void {
  using disk = new DiskCache(settings);
  putPack(disk, pack);
}

function putPack(disk: DiskCache, pack: Buffer): void {
  const table = decodeUnnamedPackTable(pack);
  const frames = table.frames.map(({ offset, length, ...entry }, index) =>
    storedItem({ ...entry, index, stored: pack.subarray(offset, offset + length) }),
  );
  disk.put(frames, 'plain');
  disk.put(
    [{ kind: 'table', digest: packDigest(table.frames.map(({ digest }) => digest)), bytes: table.bytes }],
    'hot',
  );
}
