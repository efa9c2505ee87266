import { randomUUID } from 'node:crypto';
import { serialize } from 'node:v8';
import {
  badInput,
  errorToData,
  linkedAbort,
  log,
  MiB,
  notFound,
  type Progress,
  unavailable,
} from '../../core/index.js';
import type { Node } from '../../node/index.js';
import { tooBusy } from '../http/failures.js';
import { runJobProcess, untilStopIsOverdue } from './job-process.js';
import type { LogLine, Report, Work, WorkFailure, WorkResult } from './work.js';

const DEFAULT_MAX_BUILDS = 2;
const MAX_WAITING_OF_A_KIND = 64;
const MAX_ENDED = 256;
/** For the results of those together, which grow with the repository. The newest is kept whatever its size. */
const MAX_RESULT_BYTES = 64 * MiB;
const MAX_TIMER_MS = 2 ** 31 - 1;
const DEFAULT_MAX_BUILD_MS = 24 * 3_600_000;

export interface Job {
  readonly id: string;
  readonly kind: Work['kind'];
  readonly createdMs: number;
  state: 'waiting' | 'running' | 'done' | 'failed' | 'cancelled';
  endedMs?: number;
  progress?: Progress;
  result?: WorkResult;
  failure?: WorkFailure;
  /** Never rejects. */
  readonly ended: Promise<void>;
}

interface Pending {
  job: Job;
  work: Work;
  stopping: AbortController;
  onLog: ((line: LogLine) => void) | undefined;
  markEnded(): void;
}

/** Long work, a few of each kind at a time, in the order it was asked for. Disposing of it cancels what has not ended. */
export class Jobs implements AsyncDisposable {
  readonly #jobs = new Map<string, Job>();
  readonly #pending = new Map<string, Pending>();
  /** The size of each ended job's outcome, in the order of their ends. */
  readonly #endedBytes = new Map<string, number>();
  #isClosed = false;

  constructor(
    private readonly node: Node,
    private readonly onEnded: (job: Job) => void,
  ) {}

  get maxBuilds(): number {
    return this.node.settings.maxBuilds ?? DEFAULT_MAX_BUILDS;
  }

  start(work: Work, { id = randomUUID(), onLog }: { id?: string; onLog?: Pending['onLog'] } = {}): Job {
    const { kind } = work;
    if (this.#isClosed) throw unavailable('node-stopping', 'The daemon is stopping.', 'Try again once it is back.');
    if (this.#inState(kind, 'waiting').length >= MAX_WAITING_OF_A_KIND) {
      throw tooBusy('too-many-jobs', `${MAX_WAITING_OF_A_KIND} ${kind} jobs are waiting already.`, 'Try later.', 10);
    }
    let markEnded = (): void => {};
    const ended = new Promise<void>((resolve) => {
      markEnded = resolve;
    });
    const job: Job = { id, kind, state: 'waiting', createdMs: Date.now(), ended };
    this.#jobs.set(id, job);
    this.#pending.set(id, { job, work, stopping: new AbortController(), onLog, markEnded });
    this.#advance(kind);
    return job;
  }

  get(id: string): Job {
    const job = this.#jobs.get(id);
    if (job) return job;
    const hint = `A daemon knows at most its last ${MAX_ENDED} jobs, until it stops.`;
    throw notFound('job-not-found', `There is no job ${JSON.stringify(id)}.`, hint);
  }

  list(): Job[] {
    return [...this.#jobs.values()];
  }

  /** Resolves when the job has ended. */
  cancel(job: Job): Promise<void> {
    const pending = this.#pending.get(job.id);
    pending?.stopping.abort();
    if (pending && job.state === 'waiting') this.#end(pending);
    return job.ended;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    // The newest first, so that none that waits is started.
    await Promise.all(this.list().reverse().map(this.cancel, this));
  }

  #inState(kind: Job['kind'], state: Job['state']): Pending[] {
    return [...this.#pending.values()].filter(({ job }) => job.kind === kind && job.state === state);
  }

  #advance(kind: Job['kind']): void {
    const limit = { build: this.maxBuilds, 'build-list': 1, pull: 4, prune: 1, check: 1, usage: 1 }[kind];
    const [next] = this.#inState(kind, 'waiting');
    if (!next || this.#inState(kind, 'running').length >= limit) return;
    next.job.state = 'running';
    void this.#run(next).then(() => {
      this.#end(next);
      this.#advance(kind);
    });
  }

  async #run({ job, work, stopping, onLog }: Pending): Promise<void> {
    const { settings } = this.node;
    const onReport = (report: Report): void => {
      if (job.endedMs === undefined) void ('log' in report ? onLog?.(report.log) : Object.assign(job, report));
    };
    // A guest's command may never end, and would keep its place from every later build.
    const limitMs = Math.min(settings.maxBuildTime ?? DEFAULT_MAX_BUILD_MS, MAX_TIMER_MS);
    const overdue = new AbortController();
    const timer = work.kind === 'build' ? setTimeout(() => overdue.abort(), limitMs) : undefined;
    using ending = linkedAbort(stopping.signal, overdue.signal);
    const { signal } = ending;
    // Only the writes of one process take turns on a store that checks no conditions.
    if (settings.singleWriter && ['build', 'build-list', 'prune'].includes(work.kind)) {
      await import('./perform.js').then(
        ({ perform, workFailureOf }) =>
          untilStopIsOverdue(perform(this.node, work, signal, onReport), signal).then(
            (result) => result && onReport({ result }),
            (error: unknown) => onReport({ failure: workFailureOf(error) }),
          ),
        // Loading needs a descriptor, and the host may have none.
        (error: unknown) => onReport({ failure: errorToData(error) }),
      );
    } else {
      await runJobProcess({ settings, work }, signal, onReport);
    }
    clearTimeout(timer);
    if (!overdue.signal.aborted || job.result) return;
    const message = `The build was stopped after ${limitMs / 1000} s.`;
    job.failure = errorToData(
      badInput('build-too-long', message, 'Look for a step that never ends, or raise --max-build-time.'),
    );
  }

  #end({ job, stopping, markEnded }: Pending): void {
    this.#pending.delete(job.id);
    job.endedMs = Date.now();
    job.state = job.result ? 'done' : stopping.signal.aborted ? 'cancelled' : 'failed';
    if (job.state === 'cancelled') job.failure = undefined;
    const fields = { jobId: job.id, kind: job.kind, state: job.state, error: job.failure?.code };
    // A build's failure may quote its commands, which may hold secrets.
    const cause = job.failure && job.kind !== 'build' ? `: ${job.failure.message}` : '';
    log[job.failure ? 'warn' : 'info'](`A ${job.kind} job has ended${cause}`, fields);
    this.#keepOutcome(job);
    this.onEnded(job);
    markEnded();
  }

  #keepOutcome({ id, kind, result, failure }: Job): void {
    // The caller of a usage job takes its result away.
    this.#endedBytes.set(id, kind === 'usage' ? 0 : serialize([result, failure]).length);
    let totalBytes = [...this.#endedBytes.values()].reduce((sum, bytes) => sum + bytes, 0);
    for (const [oldId, bytes] of this.#endedBytes) {
      if (oldId === id || (this.#endedBytes.size <= MAX_ENDED && totalBytes <= MAX_RESULT_BYTES)) break;
      totalBytes -= bytes;
      this.#endedBytes.delete(oldId);
      this.#jobs.delete(oldId);
    }
  }
}
