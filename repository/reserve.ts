import { collect, isDiskFull, log } from '../core/index.js';
import { PREFIXES, RESERVE_KEY } from './keys.js';
import { LEAST_RESERVE_BYTES, type Repository } from './repository.js';

const FIRST_INDEX_BATCH = 256;

/**
 * Removing a name and pruning both write a little before anything is freed. On a full disk this makes room from what is only
 * there to be given up: the reserve file, and then more and more of the index. `work` is told once the reserve was not enough.
 */
export async function withRoom<T>(
  repository: Repository,
  work: (isReserveSpent: boolean) => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  const { backend } = repository;
  for (let attempt = 0; ; attempt++) {
    try {
      return await work(attempt > 1);
    } catch (error) {
      if (!isDiskFull(error)) throw error;
      const keys =
        attempt === 0 ? [RESERVE_KEY] : await firstIndexKeys(repository, FIRST_INDEX_BATCH * 4 ** (attempt - 1));
      if (keys.length === 0) throw error;
      if (attempt === 1) log.warn('The disk is full, so index entries make room. Run check --repair to rebuild them.');
      await backend.delete(keys, { signal });
    }
  }
}

async function firstIndexKeys({ backend }: Repository, count: number): Promise<string[]> {
  const keys: string[] = [];
  for await (const { key } of backend.list(PREFIXES.index)) if (keys.push(key) === count) break;
  return keys;
}

export async function restoreReserve({ backend, world, isFolder }: Repository, signal?: AbortSignal): Promise<void> {
  if (!isFolder || (await collect(backend.list(RESERVE_KEY, { signal }))).length > 0) return;
  try {
    await backend.put(RESERVE_KEY, world.randomBytes(LEAST_RESERVE_BYTES), { expendable: true, signal });
  } catch (error) {
    if (!isDiskFull(error)) throw error;
  }
}
