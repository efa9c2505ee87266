import type { ProcessUse } from '../system/process-use.js';

/** A guest's own timers take less of a core than this. */
const IDLE_SHARE = 0.1;
/** A balloon has handed back all that was freed by then. */
const RETURN_MS = 90_000;

/** What one VM takes of the host, over time. */
export class GuestUse {
  usedBytes = 0;
  busyAtMs: number;
  isReclaiming = false;
  /** The least that it has used since its start, or since it was last asked for memory. */
  #floorBytes = Infinity;
  #reclaimedAtMs = Number.NEGATIVE_INFINITY;
  #last: { atMs: number; cpuMs: number } | undefined;

  constructor(readonly firstSeenMs: number) {
    this.busyAtMs = firstSeenMs;
  }

  /** Only so much could come back. */
  get grownBytes(): number {
    return Math.max(0, this.usedBytes - this.#floorBytes);
  }

  /** Gives how much has come back since the last time, because it was asked for. */
  note({ cpuMs, privateBytes }: ProcessUse, nowMs: number): number {
    const last = this.#last;
    if (last && !this.isReclaiming && cpuMs - last.cpuMs > IDLE_SHARE * (nowMs - last.atMs)) this.busyAtMs = nowMs;
    const returnedBytes = nowMs - this.#reclaimedAtMs < RETURN_MS ? Math.max(0, this.usedBytes - privateBytes) : 0;
    this.#last = { atMs: nowMs, cpuMs };
    this.usedBytes = privateBytes;
    this.#floorBytes = Math.min(this.#floorBytes, privateBytes);
    return returnedBytes;
  }

  beginReclaim(nowMs: number): void {
    this.isReclaiming = true;
    this.#floorBytes = this.usedBytes;
    this.#reclaimedAtMs = nowMs;
  }

  /** The work of it does not count as the guest's own. */
  endReclaim(): void {
    this.isReclaiming = false;
    this.#last = undefined;
  }
}
