import { collect } from '../../core/index.js';
import type { StagedWrite } from '../backends/backend.js';
import { tombstoneBytes } from '../cells.js';
import { PREFIXES } from '../keys.js';
import type { Repository } from '../repository.js';
import { DELETE_BATCH } from './carry-out.js';

/** Sandbox ids are never used again, so their tombstones only have to outlast a stalled node. */
const SANDBOX_TOMBSTONE_MS = 7 * 24 * 3_600_000;

/** Unfinished writes that began before every living commit, and too long ago to be anyone else's. */
export async function findAbandonedUploads(
  { backend, timing }: Repository,
  oldestCommitMs: number,
  graceMs: number,
  signal?: AbortSignal,
): Promise<StagedWrite[]> {
  const newestMs = Math.min(
    oldestCommitMs,
    (await backend.nowMs({ signal })) - Math.max(graceMs, timing.markerExpiryMs),
  );
  return (await collect(backend.listStaged({ signal }))).filter(({ startedMs }) => startedMs < newestMs);
}

/** Deletes expired leases, expired peer announcements and old sandbox tombstones. */
export async function clearExpired({ backend, timing }: Repository, signal?: AbortSignal): Promise<void> {
  const nowMs = await backend.nowMs({ signal });
  const expired: string[] = [];
  const expire = async (key: string): Promise<void> => {
    if (expired.push(key) === DELETE_BATCH) await backend.delete(expired.splice(0), { signal });
  };
  for (const prefix of [PREFIXES.leases, PREFIXES.peers]) {
    for await (const { key, modifiedMs } of backend.list(prefix, { signal })) {
      if (nowMs - modifiedMs > timing.leaseExpiryMs) await expire(key);
    }
  }
  for await (const { key, size, modifiedMs } of backend.list(PREFIXES.sandboxes, { signal })) {
    if (nowMs - modifiedMs > SANDBOX_TOMBSTONE_MS && size === tombstoneBytes(key)) await expire(key);
  }
  if (expired.length > 0) await backend.delete(expired, { signal });
}
