import {
  badInput,
  formatSize,
  MiB,
  mapConcurrent,
  PAGE_BYTES,
  present,
  shortened,
  sideBySide,
  TiB,
  type WorkOptions,
} from '../../core/index.js';
import { type Compression, DELTA_FORMAT, type PartMap, type SnapshotRecord } from '../../formats/index.js';
import type { Handshake } from '../handshake/writer.js';
import { partOf } from '../pages/maps.js';
import { warmWorkers } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import { BaseChoice } from './base-choice.js';
import { Deduplicator, type Examined } from './deduplicator.js';
import { KnownPages } from './known-pages.js';
import type { FindLikenesses } from './likeness.js';
import { type LocalSegments, MapWriter } from './map-writer.js';
import { PackWriter } from './pack-writer.js';
import type { HashedSource, PartSource } from './part-source.js';
import { StreamedPart } from './streamed-part.js';
import { readWindows, type Window } from './windows.js';

export const MAX_PART_BYTES = 4 * TiB;
const LARGE_PART_BYTES = 64 * MiB;

/** Each part's content, or `inherit` for the parent's part of that name. */
export type PartSources = Record<string, PartSource | HashedSource | StreamedPart | 'inherit'>;

/** A cache beside the writer, which saves it requests, and later saves readers from fetching what it has stored. */
export interface LocalCopies extends LocalSegments {
  keepPack(bytes: Buffer): void;
}

export interface Content {
  parts: PartSources;
  /** What diffs and inherited parts build on, and what other parts are compared with. */
  parent?: SnapshotRecord;
  /** Takes the place of `parent` for the parts that it names. */
  partParents?: Record<string, SnapshotRecord>;
  /** For each part whose new pages may be stored as deltas. It is not asked in a repository of format 1. */
  likenesses?: Record<string, FindLikenesses>;
  /** Looks for no page in the repository, whose copy of some is known to be damaged. */
  sharesNothing?: boolean;
  /** Somebody waits for a few pages, so round trips count for more than the last bit of sharing. */
  isAwaited?: boolean;
  local?: LocalCopies | undefined;
  /** `fast` by default, since someone waits for a build or a pause. The user's setting overrides it. */
  compression?: Compression;
}

export interface StoredParts {
  parts: Record<string, PartMap>;
  storedBytes: number;
  deltaShare: number;
  /** Called once the commit has won, to let later commits find the new pages. */
  index(): Promise<void>;
}

function parentOf({ parent, partParents = {} }: Content, part: string): SnapshotRecord | undefined {
  return Object.hasOwn(partParents, part) ? partParents[part] : parent;
}

export function checkParts(content: Content): void {
  for (const [name, source] of Object.entries(content.parts)) {
    const parent = parentOf(content, name);
    if (!/^[a-z][a-z0-9-]{0,31}$/.test(name)) {
      throw badInput(
        'bad-part',
        `${JSON.stringify(shortened(name))} cannot name a part.`,
        'Use lower-case letters and digits.',
      );
    }
    if (source !== 'inherit' && source.size > MAX_PART_BYTES) {
      throw badInput(
        'part-too-large',
        `The ${name} is ${formatSize(source.size)}.`,
        `A part may be ${formatSize(MAX_PART_BYTES)} at most.`,
      );
    }
    if (source instanceof StreamedPart || (source !== 'inherit' && !source.isDiff)) continue;
    if (!parent) throw badInput('no-parent', `The ${name} needs a parent to build on.`, 'Name one with --parent.');
    const { size } = partOf(parent, name);
    if (source !== 'inherit' && source.size < size) {
      const message = `The ${name} diff is ${source.size} bytes, but the parent's ${name} is ${size}.`;
      throw badInput('diff-size', message, 'Give a sparse file of the full length, made from that parent.');
    }
  }
}

interface OpenPart {
  name: string;
  source: PartSource | HashedSource | StreamedPart;
  map: MapWriter;
  windows: AsyncGenerator<Window>;
}

/** Stores the pages and maps of a snapshot. */
export async function storeParts(
  repository: Repository,
  { marker, round, sources: parents }: Handshake,
  content: Content,
  { signal, onProgress }: WorkOptions,
): Promise<StoredParts> {
  const { parts: sources, compression = 'fast', isAwaited, local } = content;
  if (Object.values(sources).some((source) => source !== 'inherit' && source.size >= LARGE_PART_BYTES)) warmWorkers();
  const onPackStored = local?.keepPack ?? repository.onPackStored;
  const writer = new PackWriter(repository, marker, signal, repository.compression ?? compression, onPackStored);
  const known = new KnownPages(repository, round, signal);
  // Only the round's cell shows that no collector of format 1 can run.
  const mayWriteDeltas = round.state.format >= DELTA_FORMAT && !content.sharesNothing;
  const baseChoice = mayWriteDeltas ? new BaseChoice(repository, known, signal) : undefined;
  const deduplicator = new Deduplicator(known, writer, !content.sharesNothing, baseChoice);
  const likenesses = new Map(Object.entries(content.likenesses ?? {}));
  // The disk goes first, so that pages which memory shares with it lie in the disk's order.
  const open = Object.entries(sources)
    .sort(([a], [b]) => Number(b === 'disk') - Number(a === 'disk'))
    .flatMap(([name, source]): OpenPart[] => {
      if (source === 'inherit') return [];
      const map = new MapWriter(repository, parentOf(content, name)?.parts[name], source.isDiff, signal, local);
      return [
        { name, source, map, windows: source instanceof StreamedPart ? source.windows() : readWindows(source, signal) },
      ];
    });
  const examineNext = async ({ windows, map, source }: OpenPart): Promise<Examined | undefined> => {
    const { done, value } = await windows.next();
    return done ? undefined : deduplicator.examine(value, map, source.isDiff, isAwaited);
  };

  try {
    const [firsts] = await sideBySide(isAwaited ? mapConcurrent(open, open.length, examineNext) : undefined, parents);
    for (const [at, part] of open.entries()) {
      const { name, source, map } = part;
      for (let next = firsts ? firsts[at] : await examineNext(part); next; next = await examineNext(part)) {
        await deduplicator.add(next, map, likenesses.get(name));
        // Whoever makes a stream knows how far it is.
        if (source instanceof StreamedPart) continue;
        const done = Math.min(source.size, (present(next.window.positions.at(-1)) + 1) * PAGE_BYTES);
        onProgress?.({ phase: `Storing ${name}`, done, total: source.size });
      }
      writer.endFrame();
    }
    await writer.close();
    const [, maps] = await sideBySide(
      writer.uploaded(),
      mapConcurrent(open, open.length, async ({ name, source, map }) => ({
        name,
        size: source.size,
        ...(await map.finish()),
      })),
    );
    const parts = Object.keys(sources).map((name): [string, PartMap] => {
      const { size, segments } =
        maps.find((map) => map.name === name) ?? partOf(present(parentOf(content, name)), name);
      return [name, { size, segments }];
    });
    const storedBytes = maps.reduce((sum, map) => sum + map.storedBytes, writer.storedBytes);
    const { deltaShare } = writer.bases;
    return { parts: Object.fromEntries(parts), storedBytes, deltaShare, index: () => writer.indexRemaining() };
  } finally {
    await Promise.all(open.map(({ windows }) => windows.return(undefined)));
    await writer.settle();
  }
}
