import {
  collect,
  errorCode,
  errorMessage,
  isKind,
  log,
  logFailure,
  mapConcurrent,
  newNonce,
} from '../../core/index.js';
import { HOLDER, type Holder, type RecordName } from '../../formats/index.js';
import { leasePrefix } from '../keys.js';
import type { Repository } from '../repository.js';
import { getDocument } from '../verified-read.js';
import { checkSpared } from './round.js';

const RETRY_MS = 2000;
const RELEASE_TIMEOUT_MS = 5000;
const warnedOf = new Set<string>();

/**
 * The reader's half of the prune handshake: it keeps a snapshot from being pruned until it is disposed.
 * It is taken and renewed in the background, so reading can begin at once.
 */
export class Lease implements AsyncDisposable {
  /** True once the lease counts. False when it never will: we may not write, or the snapshot is gone. */
  readonly isHeld: Promise<boolean>;
  readonly #stop = new AbortController();
  readonly #keys: string[] = [];
  readonly #upkeep: Promise<void>;
  #wasHeld = false;

  constructor(
    private readonly repository: Repository,
    private readonly snapshot: RecordName,
    private readonly purpose: string,
  ) {
    let report: (isHeld: boolean) => void = () => {};
    this.isHeld = new Promise((resolve) => {
      report = resolve;
    });
    this.#upkeep = this.#keep(report).finally(() => report(false));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop.abort();
    await this.#upkeep;
    if (this.#keys.length === 0) return;
    await this.repository.backend
      .delete(this.#keys.splice(0), { signal: AbortSignal.timeout(RELEASE_TIMEOUT_MS) })
      .catch(logFailure('A lease is left to expire', 'debug'));
  }

  async #keep(report: (isHeld: boolean) => void): Promise<void> {
    const { world, timing } = this.repository;
    const { signal } = this.#stop;
    while (!signal.aborted) {
      let pauseMs = timing.leaseRenewalMs;
      try {
        await this.#renew(signal);
        this.#wasHeld = true;
        report(true);
      } catch (error) {
        if (signal.aborted || this.#isFinal(error)) return;
        pauseMs = Math.min(pauseMs, RETRY_MS);
      }
      await world.sleep(pauseMs, signal).catch(() => {});
    }
  }

  /** Each renewal has a new key, because a stalled collector may still delete one that it saw expired. */
  async #renew(signal: AbortSignal): Promise<void> {
    const { backend, world } = this.repository;
    const key = leasePrefix(this.snapshot) + newNonce(world);
    this.#keys.push(key);
    await backend.put(key, this.repository.describeHolder(this.purpose), { expendable: true, signal });
    await checkSpared(this.repository, this.snapshot, signal);
    if (this.#keys.length === 1) return;
    await backend.delete(this.#keys.slice(0, -1), { signal });
    this.#keys.splice(0, this.#keys.length - 1);
  }

  #isFinal(error: unknown): boolean {
    const { location } = this.repository.backend;
    if (isKind(error, 'not-found')) {
      log.warn(`Snapshot ${this.snapshot.id} has been pruned, so reads of it may fail.`);
      return true;
    }
    // Credentials that once worked may only have expired, and be renewed in a moment.
    if (this.#wasHeld || errorCode(error) !== 'access-denied') {
      log.debug('A lease could not be renewed.', { reason: errorMessage(error) });
      return false;
    }
    this.#keys.pop();
    if (!warnedOf.has(location)) {
      log.warn(`${location} is read-only here, so no lease is held: keep the snapshot's name while it is in use.`);
    }
    warnedOf.add(location);
    return true;
  }
}

/** Who holds a lease on a snapshot now. */
export async function listLeases(
  { backend, timing }: Repository,
  snapshot: RecordName,
  signal?: AbortSignal,
): Promise<Array<Holder & { renewedMs: number }>> {
  const objects = await collect(backend.list(leasePrefix(snapshot), { signal }));
  const oldestMs = objects.length === 0 ? 0 : (await backend.nowMs({ signal })) - timing.leaseExpiryMs;
  const current = objects.filter(({ modifiedMs }) => modifiedMs >= oldestMs);
  const holders = await mapConcurrent(current, 8, async ({ key, modifiedMs }) => {
    const holder = await getDocument(backend, key, HOLDER, signal).catch((error: unknown) => {
      // A crash may tear a lease, which counts all the same.
      if (isKind(error, 'damaged')) return { host: 'unknown', pid: 0, purpose: 'unknown' };
      throw error;
    });
    return holder ? [{ ...holder, renewedMs: modifiedMs }] : [];
  });
  return holders.flat();
}
