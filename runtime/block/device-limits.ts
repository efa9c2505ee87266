import { setTimeout as delay } from 'node:timers/promises';
import { formatSize, type Limits, log, Pace, type WorkOptions } from '../../core/index.js';

/** A wait ends this soon after the limits are lifted. */
const CHECK_MS = 50;

/** Holds one VM's requests back. None fails for a limit, since an error would damage the guest's file system. */
export class DeviceLimits {
  /** A VMM cannot be stopped while one of its requests is unanswered. */
  isLifted = false;
  /** What a guest may write beyond its upper's limit, while it syncs for a snapshot. */
  extraBytes = 0;
  /** Writes that wait at the upper's limit. */
  heldWrites = 0;
  readonly #bytes: Pace | undefined;
  readonly #operations: Pace | undefined;
  #hasWarned = false;

  /** `owner` is what the log calls the VM. */
  constructor(
    private readonly limits: Limits = {},
    private readonly owner = 'A guest',
  ) {
    const { diskBytesPerSecond, diskOperationsPerSecond } = limits;
    this.#bytes = diskBytesPerSecond ? new Pace(diskBytesPerSecond) : undefined;
    this.#operations = diskOperationsPerSecond ? new Pace(diskOperationsPerSecond) : undefined;
  }

  /** Undefined when the request may go ahead at once. */
  pace(bytes: number, request: WorkOptions): Promise<void> | undefined {
    if (this.isLifted) return undefined;
    const waitMs = Math.max(this.#bytes?.book(bytes) ?? 0, this.#operations?.book(1) ?? 0);
    return waitMs > 0 ? this.#waitUntil(performance.now() + waitMs, request) : undefined;
  }

  /** Runs a write once the upper has room for it, which is when the guest has deleted data or been captured. */
  async withinUpper(bytesAfter: () => number, write: () => Promise<void>, request: WorkOptions): Promise<void> {
    const { upperBytes } = this.limits;
    const isOver = (): boolean => !!upperBytes && !this.isLifted && bytesAfter() > upperBytes + this.extraBytes;
    if (isOver() && !this.#hasWarned) {
      this.#hasWarned = true;
      const written = `${this.owner} has written its limit of ${formatSize(upperBytes ?? 0)}`;
      log.warn(`${written}. Its writes wait until it is paused or snapshotted.`);
    }
    while (isOver()) {
      this.heldWrites++;
      await delay(10 * CHECK_MS, undefined, { signal: request.signal }).finally(() => this.heldWrites--);
    }
    await write();
  }

  async #waitUntil(dueMs: number, { signal }: WorkOptions): Promise<void> {
    while (!this.isLifted && performance.now() < dueMs)
      await delay(Math.min(CHECK_MS, dueMs - performance.now()), undefined, { signal });
  }
}
