import { errorMessage, log } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { Capture } from '../machine/capture.js';
import { syncCaptureFolder } from '../machine/capture-folder.js';
import { type FaultListener, keepTrying } from './retry.js';
import type { TimingEvent } from './types.js';

/** Each commit keeps every core busy and holds packs in memory. */
const CONCURRENT_COMMITS = 2;
/** Most captures are committed by then, and syncing them would only have written their files out for nothing. */
const SYNC_AFTER_MS = 2000;

export interface CommitterEvents {
  /** Resolves once every sandbox that depends on the capture has pinned its commit. */
  onCommitted(capture: Capture, onFault: FaultListener): Promise<void>;
  /** The capture has reached the disk. The notes that lead to it must follow. */
  onSynced(capture: Capture): Promise<void>;
  onTiming(event: TimingEvent): void;
}

export interface JobOptions {
  /** Holds the commit back until this has resolved, or somebody waits for it. */
  after?: Promise<unknown>;
  /** Runs after the commit, while its lease still keeps it from prune. */
  publish?(record: SnapshotRecord): Promise<void>;
}

interface Job {
  outcome: Promise<void>;
  finished: Promise<void>;
  hurry(): void;
}

/** Commits captures in the background, through any outage. */
export class Committer {
  readonly #jobs = new Map<string, Job>();
  readonly #waitingForTurn: Array<() => void> = [];
  #active = 0;

  constructor(
    private readonly events: CommitterEvents,
    private readonly signal: AbortSignal,
  ) {}

  get pending(): number {
    return this.#jobs.size;
  }

  start(capture: Capture, options: JobOptions = {}): void {
    if (this.#jobs.has(capture.id)) return;
    let hurry = (): void => {};
    const after = new Promise<unknown>((resolve) => {
      hurry = (): void => resolve(undefined);
      void Promise.resolve(options.after).then(resolve);
    });
    let finished = Promise.resolve();
    const outcome = new Promise<void>((resolve, reject) => {
      finished = this.#run(capture.hold(), { ...options, after }, reject)
        .finally(() => this.#jobs.delete(capture.id))
        .then(resolve, reject);
    });
    outcome.catch(() => {});
    this.#jobs.set(capture.id, { outcome, finished, hurry });
  }

  /** Waits out an outage. Any other failure rejects, although the commit is tried again. */
  outcomeOf(captureId: string): Promise<void> {
    const job = this.#jobs.get(captureId);
    job?.hurry();
    return job?.outcome ?? Promise.resolve();
  }

  /** Waits for the outcome of every commit, and gives the failures. */
  async outcomes(): Promise<unknown[]> {
    const failures = new Map<string, unknown>();
    for (;;) {
      const ids = [...this.#jobs.keys()].filter((id) => !failures.has(id));
      if (ids.length === 0) return [...failures].flatMap(([id, error]) => (this.#jobs.has(id) ? [error] : []));
      await Promise.all(ids.map((id) => this.outcomeOf(id).catch((error: unknown) => failures.set(id, error))));
    }
  }

  async idle(): Promise<void> {
    while (this.#jobs.size > 0) {
      for (const job of this.#jobs.values()) job.hurry();
      await Promise.all([...this.#jobs.values()].map(({ finished }) => finished));
    }
  }

  async #run(capture: Capture, { publish, after }: JobOptions, reject: (error: unknown) => void): Promise<void> {
    const onFault = (error: unknown): void => {
      // Its caller is told that it failed, so no name may move when a later try succeeds.
      publish = undefined;
      reject(error);
    };
    const syncTimer = setTimeout(() => void this.#sync(capture), SYNC_AFTER_MS);
    // When this job is the last holder, its sandboxes have all been removed.
    const attempt = async (): Promise<SnapshotRecord | undefined> =>
      capture.holders === 1 && !publish ? undefined : capture.commit({}, { signal: this.signal });
    try {
      await after;
      const startedMs = performance.now();
      const record = await keepTrying(`The commit of ${capture.id}`, this.signal, () => this.#inTurn(attempt), onFault);
      if (!record) return;
      const storedMs = performance.now();
      await this.events.onCommitted(capture, onFault);
      await publish?.(record).catch(onFault);
      await capture.settle();
      const phaseMs = { store: storedMs - startedMs, publish: performance.now() - storedMs };
      this.events.onTiming({ operation: 'commit', totalMs: performance.now() - startedMs, phaseMs });
    } finally {
      clearTimeout(syncTimer);
      // A node that stops keeps its hold, and so the folder, for its next start.
      await (this.signal.aborted ? this.#sync(capture) : capture[Symbol.asyncDispose]());
    }
  }

  async #inTurn<T>(work: () => Promise<T>): Promise<T> {
    if (this.#active === CONCURRENT_COMMITS) await new Promise<void>((resolve) => this.#waitingForTurn.push(resolve));
    else this.#active++;
    try {
      return await work();
    } finally {
      const next = this.#waitingForTurn.shift();
      if (next) next();
      else this.#active--;
    }
  }

  async #sync(capture: Capture): Promise<void> {
    try {
      await syncCaptureFolder(capture.folder);
      await this.events.onSynced(capture);
    } catch (error) {
      if (!capture.record) log.warn(`The capture ${capture.id} would not outlive a power cut: ${errorMessage(error)}`);
    }
  }
}
