import { crc32 } from 'node:zlib';
import { asBuffer, blake3Hex, forEachConcurrent, present } from '../../core/index.js';
import {
  decodeHashList,
  FRAME_PAGES,
  hashAt,
  malformed,
  type PackRef,
  type PackTable,
  slotsOf,
} from '../../formats/index.js';
import { packKey } from '../keys.js';
import { BaseFrames } from '../pages/base-frames.js';
import { groupIntoRequests } from '../pages/frame-groups.js';
import { runPageJob } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import { missingObject, retryingDamage } from '../verified-read.js';

/** A pack as it is stored, with what verification made of it. */
export interface PackContent {
  table: PackTable;
  /** Each page's hash at its page number, unless the list is damaged. */
  hashList: Buffer | undefined;
  /** `hashes` is undefined for a frame that is damaged, has no pages, or is a delta that lacks a base. */
  frames: Array<{ stored: Buffer; hashes: Buffer | undefined; lacksBase?: boolean }>;
  /** The packs that could not give a base. */
  failedBases: PackRef[];
  problem: string | undefined;
}

export async function readPackContent(
  repository: Repository,
  pack: PackRef,
  signal?: AbortSignal,
): Promise<PackContent> {
  const { backend } = repository;
  const key = packKey(pack.id);
  let last: PackContent | undefined;
  try {
    // A compaction between the two reads, or a spoiled reply, looks like damage until the next attempt.
    return await retryingDamage(backend, key, async () => {
      last = undefined;
      const table = await repository.packs.freshTable(pack, signal);
      const bytes = await backend.get(key, { signal });
      if (!bytes) throw missingObject(backend, key);
      last = await verifyContent(repository, table, bytes, signal);
      if (last.problem) throw malformed('pack', last.problem);
      return last;
    });
  } catch (error) {
    if (last) return last;
    throw error;
  }
}

export async function verifyContent(
  { packs }: Repository,
  table: PackTable,
  bytes: Buffer,
  signal?: AbortSignal,
): Promise<PackContent> {
  const frames: PackContent['frames'] = table.frames.map(({ offset, length }) => ({
    stored: bytes.subarray(offset, offset + length),
    hashes: undefined,
  }));
  const held = [...frames.keys()].filter((index) => present(table.frames[index]).presentMask !== 0);
  const failedBases: PackRef[] = [];
  await forEachConcurrent(groupIntoRequests(held, 64), 4, async (indexes) => {
    const refs = indexes.flatMap((index) => table.frames[index]?.bases ?? []);
    const fetched = await BaseFrames.fetch(packs, refs, signal);
    for (const { pack } of fetched.losses.values()) failedBases.push(pack);
    const batch = indexes.map((index) => {
      const [{ digest, presentMask, bases, checksum }, frame] = [present(table.frames[index]), present(frames[index])];
      const storedBases = fetched.of(bases);
      frame.lacksBase = bases && !storedBases && crc32(frame.stored) === checksum;
      return { stored: new Uint8Array(frame.stored), digest, storedBases, mask: presentMask };
    });
    const { hashes } = await runPageJob(
      'verify',
      { frames: batch },
      batch.length * FRAME_PAGES,
      batch.map(({ stored }) => stored.buffer),
    );
    for (const [at, index] of indexes.entries()) {
      const verified = hashes[at];
      present(frames[index]).hashes = verified ? asBuffer(verified) : undefined;
    }
  });

  const hashList = readHashList(table, bytes, frames);
  const badCount = held.filter(
    (index) => !frames[index]?.hashes && !frames[index]?.lacksBase && !table.frames[index]?.isDamaged,
  ).length;
  const isAltered = held.some((index) => crc32(present(frames[index]).stored) !== table.frames[index]?.checksum);
  let problem: string | undefined;
  if (badCount > 0) problem = `has ${badCount} damaged ${badCount === 1 ? 'frame' : 'frames'}`;
  else if (!hashList) problem = 'has a damaged hash list';
  else if (bytes.length !== table.size) problem = 'has the wrong length';
  else if (isAltered) problem = 'has a frame that fails its checksum';
  return { table, hashList, frames, failedBases, problem };
}

function readHashList(table: PackTable, bytes: Buffer, frames: PackContent['frames']): Buffer | undefined {
  const { offset, length, checksum } = table.hashList;
  const list = bytes.subarray(offset, offset + length);
  if (blake3Hex(list) !== checksum) return undefined;
  const listed = decodeHashList(table, list);
  const agrees = frames.every(
    ({ hashes }, index) =>
      !hashes ||
      slotsOf(present(table.frames[index]).presentMask).every((slot) =>
        hashAt(hashes, slot).equals(hashAt(listed, index * FRAME_PAGES + slot)),
      ),
  );
  return agrees ? listed : undefined;
}
