import { asBuffer, forEachConcurrent, present } from '../../core/index.js';
import {
  type Compaction,
  encodePack,
  FRAME_PAGES,
  isDelta,
  type PackedFrame,
  type PackRef,
} from '../../formats/index.js';
import { indexPack } from '../commit/sample-index.js';
import { readRound } from '../handshake/round.js';
import { packKey } from '../keys.js';
import { groupIntoRequests } from '../pages/frame-groups.js';
import { runPageJob } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import { changedSampleKeys, unindexPack } from './index-upkeep.js';

const NO_BYTES = Buffer.alloc(0);

/** Replaces a pack by a copy without its dead pages. Gives the bytes saved. */
export async function compactPack(
  repository: Repository,
  { pack, keep }: Compaction,
  setId: string,
  signal?: AbortSignal,
): Promise<number> {
  // Repair keeps every page of the pack that it names, and does the replacing itself.
  if (keep.every((byte) => byte === 0xff)) return 0;
  const table = await repository.packs.freshTable(pack, signal);
  const masks = table.frames.map(({ presentMask }, index) => presentMask & keep.readUInt16LE(index * 2));
  if (table.frames.every(({ presentMask }, index) => presentMask === masks[index])) return 0;

  const packed = table.frames.map(({ digest }): PackedFrame => ({ digest, hashes: NO_BYTES, stored: NO_BYTES }));
  const kept = [...masks.keys()].filter((index) => masks[index] !== 0);
  await forEachConcurrent(groupIntoRequests(kept), 4, (indexes) =>
    repository.packs.readFrames(
      pack,
      indexes,
      async (fetched) => {
        const frames = fetched.map(({ index, digest, stored, storedBases }) => ({
          digest,
          stored,
          storedBases,
          mask: present(masks[index]),
        }));
        const thinned = await runPageJob('thin', { frames }, frames.length * FRAME_PAGES);
        for (const [at, { index, digest, bases }] of fetched.entries()) {
          const { stored, hashes } = present(thinned.frames[at]);
          packed[index] = {
            digest,
            stored: asBuffer(stored),
            hashes: asBuffer(hashes),
            bases: isDelta(stored) ? bases : undefined,
          };
        }
      },
      signal,
    ),
  );
  const bytes = encodePack(packed);
  return (await replacePack(repository, pack, bytes, setId, signal)) ? table.size - bytes.length : 0;
}

/**
 * Replaces a pack while the verdict that names it stands. Closing a round aborts what is staged, so a
 * replacement that was staged in time can never land after the round, however long this process stalls.
 */
export async function replacePack(
  repository: Repository,
  pack: PackRef,
  bytes: Buffer,
  setId: string,
  signal?: AbortSignal,
): Promise<boolean> {
  const { backend } = repository;
  const { lost, gained } = await changedSampleKeys(repository, pack, bytes, signal);
  // First, since nothing leads from the replaced pack to these entries.
  await unindexPack(repository, pack.id, lost, signal);
  const staged = await backend.stage(packKey(pack.id), bytes, { signal });
  let isReplaced = false;
  try {
    const { round } = await readRound(repository, signal);
    const isAllowed = round?.phase === 'verdict' && round.condemned.id === setId;
    isReplaced = isAllowed && (await backend.completeStaged(staged, { signal }));
  } finally {
    if (!isReplaced) await backend.abortStaged(staged);
  }
  if (isReplaced) await indexPack(repository, pack, gained, signal);
  return isReplaced;
}
