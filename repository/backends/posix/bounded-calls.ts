// A call to a folder that has stalled, as a hard NFS mount does, holds one of libuv's threads and cannot be cancelled.
// So such calls get only some of the threads, and their callers stop waiting.
import { MiB, noteStuckCall, type SnapyardError, unavailable } from '../../../core/index.js';

const TICK_MS = 500;
/** A busy disk can take many seconds over an fsync. */
const LIMIT_MS = 30_000;
const LIMIT_MS_PER_BYTE = 1000 / MiB;
/** What is left to a call once its signal has aborted, or another call has passed its limit. */
const GRACE_MS = 2000;

export interface FolderCall {
  folder: string;
  /** A frozen file system still answers reads, so writes may not take all of the folder's threads. */
  isWrite?: boolean;
  /** It releases something, so it runs even when nobody waits for it any more. */
  mustRun?: boolean;
  signal?: AbortSignal;
}

export interface RunningCall {
  /** Throws once the call was given up. It comes before each step that others can see. */
  checkWanted(): void;
  /** Extends the call's limit by the time that so many bytes may take. */
  allowFor(bytes: number): void;
}

/** It has one thread, so it makes one system call at a time. */
export type FolderWork<T> = (call: RunningCall) => Promise<T>;

interface Pending {
  call: FolderCall;
  /** Counted in ticks, so that time in which this process stood still is not held against the folder. */
  ranMs: number;
  limitMs: number;
  graceMs: number;
  onReturn?: () => void;
  start(): void;
  giveUp(reason: unknown): void;
}

const waiting = { reads: new Set<Pending>(), writes: new Set<Pending>() };
const running = new Set<Pending>();
let runningWrites = 0;
let ticker: NodeJS.Timeout | undefined;
let threads: { all: number; writes: number } | undefined;

export function callFolder<T>(call: FolderCall, work: FolderWork<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const queue = call.isWrite ? waiting.writes : waiting.reads;
    let givenUp: { reason: unknown } | undefined;
    const checkWanted = (): void => {
      if (givenUp) throw givenUp.reason;
    };
    const allowFor = (bytes: number): void => {
      pending.limitMs += bytes * LIMIT_MS_PER_BYTE;
    };
    const pending: Pending = {
      call,
      ranMs: 0,
      limitMs: LIMIT_MS,
      graceMs: GRACE_MS,
      giveUp(reason): void {
        givenUp ??= { reason };
        if (!call.mustRun) queue.delete(pending);
        reject(reason);
      },
      async start(): Promise<void> {
        queue.delete(pending);
        running.add(pending);
        if (call.isWrite) runningWrites++;
        try {
          resolve(await work({ checkWanted, allowFor }));
        } catch (error) {
          reject(error);
        }
        running.delete(pending);
        if (call.isWrite) runningWrites--;
        pending.onReturn?.();
        startWaiting();
      },
    };
    queue.add(pending);
    ticker ??= setInterval(tick, TICK_MS).unref();
    startWaiting();
  });
}

/** A third of the pool is left to the rest of the process. */
function shareOfThreads(): { all: number; writes: number } {
  const poolSize = Number(process.env.UV_THREADPOOL_SIZE) || 4;
  const all = Math.max(1, Math.round((2 * poolSize) / 3));
  return { all, writes: Math.ceil(all / 2) };
}

function startWaiting(): void {
  threads ??= shareOfThreads();
  while (running.size < threads.all) {
    const [next] = waiting.writes.size > 0 && runningWrites < threads.writes ? waiting.writes : waiting.reads;
    if (!next) return;
    next.start();
  }
}

function tick(): void {
  if (running.size === 0) {
    clearInterval(ticker);
    ticker = undefined;
  }
  for (const pending of running) {
    pending.ranMs += TICK_MS;
    if (pending.ranMs > TICK_MS) pending.onReturn ??= noteStuckCall();
  }
  const overdue = [...running].find(isOverdue);
  const stall = overdue && stalled(overdue);
  for (const pending of [...running, ...waiting.reads, ...waiting.writes]) {
    const { signal } = pending.call;
    if (stall || signal?.aborted) pending.graceMs -= TICK_MS;
    if (pending.graceMs <= 0 || isOverdue(pending)) pending.giveUp(signal?.aborted ? signal.reason : stall);
  }
}

function isOverdue({ ranMs, limitMs }: Pending): boolean {
  return ranMs >= limitMs;
}

function stalled({ call, ranMs }: Pending): SnapyardError {
  return unavailable(
    'folder-stalled',
    `${call.folder} has not answered for ${Math.round(ranMs / 1000)} s.`,
    'Check its file server or disk, and that it is not frozen.',
  );
}
