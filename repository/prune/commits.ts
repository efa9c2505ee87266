// The collector's dealings with writers' markers.
import { collect, forEachConcurrent, isDiskFull } from '../../core/index.js';
import { encodeDocument, OUTCOME } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { changeCell } from '../cells.js';
import { heartbeatKey, markerKey, outcomeKey, PERMIT_PREFIX, PREFIXES } from '../keys.js';
import type { Repository } from '../repository.js';
import { exists, getDocument } from '../verified-read.js';

const CONCURRENT_COMMITS = 8;
const CONCURRENT_FENCES = 16;
/** The longest pause between two looks at one commit, as a multiple of the shortest. */
const MAX_POLL_FACTOR = 10;

/** When each object under a prefix was written, by the rest of its key. */
async function listTimes({ backend }: Repository, prefix: string, signal?: AbortSignal): Promise<Map<string, number>> {
  const objects = await collect(backend.list(prefix, { signal }));
  return new Map(objects.map(({ key, modifiedMs }) => [key.slice(prefix.length), modifiedMs]));
}

async function abort({ backend }: Repository, commitId: string, signal?: AbortSignal): Promise<void> {
  await backend.create(outcomeKey(commitId), encodeDocument(OUTCOME, { kind: 'abort' }), { signal });
}

/** Waits until every commit that is under way now has an outcome or is given up, and aborts those that expire. */
export async function awaitCommits(repository: Repository, signal?: AbortSignal): Promise<void> {
  const { backend, world, timing } = repository;
  await forEachConcurrent(
    await listTimes(repository, PREFIXES.markers, signal),
    CONCURRENT_COMMITS,
    async ([id, putMs]) => {
      for (let look = 1; ; look++) {
        if ((await exists(backend, outcomeKey(id), signal)) || !(await exists(backend, markerKey(id), signal))) return;
        const nowMs = await backend.nowMs({ signal });
        const beats = await listTimes(repository, heartbeatKey(id), signal);
        if (nowMs - Math.max(putMs, ...beats.values()) > timing.markerExpiryMs) return abort(repository, id, signal);
        await world.sleep(timing.pollMs * Math.min(look, MAX_POLL_FACTOR), signal);
      }
    },
  );
}

/** Waits until every commit that is under way now has ended, or has expired and been fenced. */
export async function outlastCommits(repository: Repository, signal?: AbortSignal): Promise<void> {
  const { world, timing } = repository;
  // In this order, since an outcome outlives its marker.
  const listIds = async (): Promise<string[]> => [
    ...(await listTimes(repository, PREFIXES.markers, signal)).keys(),
    ...(await listTimes(repository, PREFIXES.outcomes, signal)).keys(),
  ];
  const begun = new Set((await listIds()).filter((id) => !outcomeKey(id).startsWith(PERMIT_PREFIX)));
  for (let look = 1; begun.size > 0; look++) {
    await clearDeadCommits(repository, signal);
    if (!(await listIds()).some((id) => begun.has(id))) return;
    await world.sleep(timing.pollMs * Math.min(look, MAX_POLL_FACTOR), signal);
  }
}

/** Clears what dead writers left. Gives the time at which the oldest living commit began. */
export async function clearDeadCommits(repository: Repository, signal?: AbortSignal): Promise<number> {
  const { backend, timing } = repository;
  const nowMs = await backend.nowMs({ signal });
  const markers = await listTimes(repository, PREFIXES.markers, signal);
  const beats = await listTimes(repository, PREFIXES.heartbeats, signal);
  const outcomes = await listTimes(repository, PREFIXES.outcomes, signal);
  let oldestLivingMs = nowMs;
  await forEachConcurrent(
    new Set([...markers.keys(), ...beats.keys(), ...outcomes.keys()]),
    CONCURRENT_COMMITS,
    async (id) => {
      if (outcomeKey(id).startsWith(PERMIT_PREFIX)) return;
      // The abort that a collector gave a marker is no sign of life.
      const lastSignMs = Math.max(markers.get(id) ?? outcomes.get(id) ?? 0, beats.get(id) ?? 0);
      if (nowMs - lastSignMs > timing.markerExpiryMs) await clearCommit(repository, id, signal);
      else oldestLivingMs = Math.min(oldestLivingMs, markers.get(id) ?? nowMs);
    },
  );
  return oldestLivingMs;
}

/**
 * A permit has no heartbeat, and may be cleared at any time. That costs its node a slower start, so a young one stays.
 * Gives false if the disk is too full, and then they stay roots.
 */
export async function clearPermits(
  repository: Repository,
  isOld: (permit: ListedObject) => boolean,
  signal?: AbortSignal,
): Promise<boolean> {
  const permits = await collect(repository.backend.list(PERMIT_PREFIX, { signal }));
  try {
    await forEachConcurrent(permits.filter(isOld), CONCURRENT_COMMITS, ({ key }) =>
      clearOutcome(repository, key.slice(PREFIXES.outcomes.length), signal),
    );
    return true;
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    return false;
  }
}

/** The writer may only be stalled, so each step closes a door before the next opens one. */
async function clearCommit(repository: Repository, id: string, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  await abort(repository, id, signal);
  await backend.delete([markerKey(id)], { signal });
  await clearOutcome(repository, id, signal);
}

async function clearOutcome(repository: Repository, id: string, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  const outcome = await getDocument(backend, outcomeKey(id), OUTCOME, signal);
  // The fence: a new nonce makes the write that the writer may have prepared fail.
  await forEachConcurrent(outcome?.kind === 'commit' ? outcome.cells : [], CONCURRENT_FENCES, (key) =>
    changeCell(repository, key, (value) => value, signal),
  );
  await backend.delete([outcomeKey(id), heartbeatKey(id)], { signal });
}
