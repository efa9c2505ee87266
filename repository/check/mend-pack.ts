import { DIGEST_BYTES, ignoreKinds, present } from '../../core/index.js';
import {
  decodePackTable,
  encodeFrame,
  encodePack,
  FRAME_HEADER_BYTES,
  FRAME_PAGES,
  type Frame,
  type FrameEntry,
  frameDigest,
  hashAt,
  hasSlots,
  type PackedFrame,
  type PackRef,
  slotsOf,
  soundFrame,
} from '../../formats/index.js';
import { packKey } from '../keys.js';
import { emptyTally } from '../prune/carry-out.js';
import { replacePack } from '../prune/compact.js';
import { finishRound, publishRound } from '../prune/rounds.js';
import type { Repository } from '../repository.js';
import { Findings } from './findings.js';
import { findPages, type LocalCopies } from './other-copies.js';
import { type PackContent, readPackContent, verifyContent } from './pack-content.js';

const NO_BYTES = Buffer.alloc(0);

const ROUND_ATTEMPTS = 5;

export interface MendSources {
  local?: LocalCopies;
  backup?: Repository;
  signal?: AbortSignal;
}

/**
 * Rewrites a pack with the frames that can be found elsewhere. The others keep their bytes, for a later
 * repair, and are flagged so that no commit reuses them. A delta that has lost a base counts as one of them,
 * and what is mended is no delta. It holds a round, as a compaction does.
 */
export async function mendPack(
  repository: Repository,
  pack: PackRef,
  needed: Uint16Array | undefined,
  sources: MendSources,
): Promise<void> {
  const { signal } = sources;
  const keepAll = { deletions: [], compactions: [{ pack, keep: Buffer.alloc(pack.frameCount * 2, 0xff) }] };
  await finishRound(repository, emptyTally(), { signal }).catch(ignoreKinds('damaged'));
  for (let attempt = 0; attempt < ROUND_ATTEMPTS; attempt++) {
    const { state } = await finishRound(repository, emptyTally(), { signal });
    const { setId, isPublished } = await publishRound(repository, 'verdict', keepAll, state, signal);
    if (!isPublished) continue;
    const content = await salvage(repository, pack, sources);
    const isDone =
      !content || (await replacePack(repository, pack, await rebuild(content, needed, sources), setId, signal));
    await finishRound(repository, emptyTally(), { signal });
    if (isDone) return;
  }
}

/** What is left of a pack. When its table is lost, this node may have a copy of that. */
async function salvage(
  repository: Repository,
  pack: PackRef,
  { local, signal }: MendSources,
): Promise<PackContent | undefined> {
  const key = packKey(pack.id);
  const content = await readPackContent(repository, pack, signal).catch(ignoreKinds('damaged'));
  const tableCopy = local?.table(pack.digest);
  if (content || !tableCopy) return content;
  const table = await new Findings().attempt(key, async () => decodePackTable(tableCopy, pack));
  // The copy may be of an equal pack in another repository.
  if (!pack.hasDeltas && table?.frames.some(({ bases }) => bases)) return undefined;
  return table && verifyContent(repository, table, (await repository.backend.get(key, { signal })) ?? NO_BYTES, signal);
}

async function rebuild(
  content: PackContent,
  needed: Uint16Array | undefined,
  { local, backup, signal }: MendSources,
): Promise<Buffer> {
  const hashList = content.hashList ?? Buffer.alloc(content.frames.length * FRAME_PAGES * DIGEST_BYTES);
  const listed = (index: number): Buffer =>
    hashList.subarray(index * FRAME_PAGES * DIGEST_BYTES, (index + 1) * FRAME_PAGES * DIGEST_BYTES);
  const frames = content.table.frames.map(({ digest, presentMask, bases }, index): PackedFrame => {
    const { stored, hashes } = present(content.frames[index]);
    const neededMask = needed?.[index] ?? 0;
    if (hashes && hasSlots(presentMask, neededMask)) return { digest, stored, hashes, bases };
    const copy = verified(local?.frame(digest, neededMask || presentMask), digest, neededMask);
    if (copy) return copy;
    return hashes || presentMask === 0
      ? { digest, stored, hashes: hashes ?? NO_BYTES, bases }
      : { digest, stored, hashes: listed(index), bases, damagedMask: presentMask };
  });

  const wanted = frames.flatMap(({ hashes, damagedMask = 0 }) =>
    slotsOf(damagedMask).map((slot) => hashAt(hashes, slot).toString('hex')),
  );
  const pages = backup ? await findPages(backup, new Set(wanted), signal) : new Map<string, Buffer>();
  return encodePack(
    frames.map((frame, index) => {
      const whole =
        frame.damagedMask === undefined ? undefined : reassemble(frame, present(content.table.frames[index]), pages);
      return whole ? { digest: frame.digest, hashes: whole.hashes, stored: encodeFrame(whole) } : frame;
    }),
  );
}

function verified(stored: Buffer | undefined, digest: string, neededMask: number): PackedFrame | undefined {
  const frame = stored && soundFrame(stored, digest, neededMask);
  return stored && frame && { digest, stored, hashes: frame.hashes };
}

/** The list has the hashes of present pages, and the damaged bytes may still have the others. The digest decides. */
function reassemble(
  damaged: PackedFrame,
  { presentMask, digest }: FrameEntry,
  found: ReadonlyMap<string, Buffer>,
): Frame | undefined {
  const pages = slotsOf(presentMask).map((slot) => found.get(hashAt(damaged.hashes, slot).toString('hex')));
  if (!pages.every((page) => page !== undefined)) return undefined;
  const absentHashes = damaged.stored.subarray(FRAME_HEADER_BYTES);
  const hashes: Buffer[] = [];
  for (let slot = 0, absent = 0; slot < FRAME_PAGES; slot++) {
    hashes.push((presentMask >> slot) & 1 ? hashAt(damaged.hashes, slot) : hashAt(absentHashes, absent++));
    const candidate = Buffer.concat(hashes);
    if (frameDigest(candidate) === digest) return { presentMask, hashes: candidate, pages: Buffer.concat(pages) };
  }
  return undefined;
}
