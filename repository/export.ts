import { open, realpath, rename, rm, stat } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import {
  badInput,
  Cleanup,
  errorCode,
  forEachConcurrent,
  ignoring,
  mapConcurrent,
  newNonce,
  PAGE_BYTES,
  present,
  type WorkOptions,
} from '../core/index.js';
import {
  FRAME_PAGES,
  framePieces,
  type PackRef,
  type PartMap,
  SEGMENT_PAGES,
  type SegmentRef,
  type SnapshotRecord,
} from '../formats/index.js';
import { Lease } from './handshake/lease.js';
import { groupIntoRequests } from './pages/frame-groups.js';
import { fetchSegment, partOf } from './pages/maps.js';
import type { FetchedFrame, PackReader } from './pages/pack-reader.js';
import { runPageJob, warmWorkers } from './pages/workers.js';
import type { Repository } from './repository.js';

/** A gibibyte of the map is planned at a time, which bounds memory and still reads each frame about once. */
const SEGMENTS_AT_ONCE = 8;
/** At most 4 MiB each. */
const CONCURRENT_REQUESTS = 8;
const REQUEST_FRAMES = 64;

export interface ExportOptions extends WorkOptions {
  /** Where frames come from, when that is not only the store. The export takes their buffers away. */
  frames?: Pick<PackReader, 'readFrames'>;
}

/** One request, and for each of its frames the triples of slot, page count and file offset. */
interface PlannedRead {
  pack: PackRef;
  indexes: number[];
  writes: Map<number, number[]>;
}

/** Writes parts as sparse files, given the path for each. No file appears unless all of them are whole. */
export async function exportFiles(
  repository: Repository,
  record: SnapshotRecord,
  paths: Record<string, string>,
  options: ExportOptions = {},
): Promise<void> {
  const outputs = await mapConcurrent(Object.entries(paths), 1, async ([part, path]) => {
    const target = await outputPath(path);
    return { part, map: partOf(record, part), target, temporary: partialPath(target) };
  });
  if (new Set(outputs.map(({ target }) => target)).size < outputs.length) {
    throw badInput('bad-output', 'Two parts would be written to one file.', 'Give each part a path of its own.');
  }
  if (outputs.some(({ map }) => map.segments.length > 1)) warmWorkers();

  await using cleanup = new Cleanup();
  cleanup.use(new Lease(repository, record, 'export'));
  for (const { part, map, temporary } of outputs) {
    cleanup.defer(() => rm(temporary, { force: true }));
    const file = await open(temporary, 'wx');
    try {
      await writePart(repository, map, file.fd, `Writing ${part}`, options);
      await file.truncate(map.size);
    } finally {
      await file.close();
    }
  }
  for (const { temporary, target } of outputs) await rename(temporary, target);
}

/** Where a file is written until it is whole. */
export function partialPath(target: string): string {
  return join(dirname(target), `.${basename(target).slice(0, 50)}.${newNonce()}.partial`);
}

/** Where a file that is written to `path` lands. */
export async function outputPath(path: string): Promise<string> {
  if (path === '' || path === '-' || path.endsWith('/')) {
    throw badInput(
      'bad-output',
      `${JSON.stringify(path)} does not name a file.`,
      'Name a file, or use snapyard cat for a pipe.',
    );
  }
  try {
    const target =
      (await ignoring(['ENOENT'], realpath(path))) ?? join(await realpath(dirname(resolve(path))), basename(path));
    if ((await ignoring(['ENOENT'], stat(target)))?.isFile() ?? true) return target;
  } catch (error) {
    if (errorCode(error) !== 'ENOENT' && errorCode(error) !== 'ENOTDIR') throw error;
    throw badInput('bad-output', `The folder of ${path} does not exist.`, 'Make it first.');
  }
  throw badInput(
    'bad-output',
    `${path} is not a regular file.`,
    'Name a file, or use snapyard cat for a pipe or device.',
  );
}

async function writePart(
  repository: Repository,
  map: PartMap,
  fd: number,
  phase: string,
  { frames: source = repository.packs, signal, onProgress }: ExportOptions,
): Promise<void> {
  for (let first = 0; first < map.segments.length; first += SEGMENTS_AT_ONCE) {
    const segments = map.segments.slice(first, first + SEGMENTS_AT_ONCE);
    const reads = await planReads(repository, segments, signal);
    let finished = 0;
    await forEachConcurrent(reads, CONCURRENT_REQUESTS, async ({ pack, indexes, writes }) => {
      signal?.throwIfAborted();
      await source.readFrames(
        pack,
        indexes,
        (fetched) => {
          const frames = fetched.map(({ index, digest, stored, storedBases }) => ({
            stored,
            storedBases,
            digest,
            writes: present(writes.get(index)),
          }));
          return runPageJob('write', { fd, frames }, frames.length * FRAME_PAGES, ownBuffersOf(fetched));
        },
        signal,
      );
      const share = (first + (segments.length * ++finished) / reads.length) / map.segments.length;
      onProgress?.({ phase, done: Math.round(share * map.size), total: map.size });
    });
  }
}

/** What a worker can take over in place of a copy. Small buffers share a pool. */
function ownBuffersOf(frames: readonly FetchedFrame[]): ArrayBuffer[] {
  const buffers = [...new Set(frames.map(({ stored }) => stored.buffer))];
  return buffers
    .filter((buffer) => buffer instanceof ArrayBuffer)
    .filter(({ byteLength }) => byteLength > Buffer.poolSize);
}

async function planReads(
  repository: Repository,
  refs: readonly SegmentRef[],
  signal?: AbortSignal,
): Promise<PlannedRead[]> {
  const segments = await mapConcurrent(refs, SEGMENTS_AT_ONCE, (ref) => fetchSegment(repository, ref, signal));
  const packs = new Map<string, Omit<PlannedRead, 'indexes'>>();
  for (const [at, { runs }] of segments.entries()) {
    const firstPage = present(refs[at]).index * SEGMENT_PAGES;
    for (const { page, pack, frame, slot, count } of framePieces(runs)) {
      if (!packs.has(pack.id)) packs.set(pack.id, { pack, writes: new Map() });
      const { writes } = present(packs.get(pack.id));
      if (!writes.has(frame)) writes.set(frame, []);
      writes.get(frame)?.push(slot, count, (firstPage + page) * PAGE_BYTES);
    }
  }
  return [...packs.values()].flatMap(({ pack, writes }) =>
    groupIntoRequests(
      [...writes.keys()].sort((a, b) => a - b),
      REQUEST_FRAMES,
    ).map((indexes) => ({ pack, indexes, writes })),
  );
}
