import { randomUUID } from 'node:crypto';
import type { BuildLog } from '../../builder/index.js';
import { log, notFound, type Progress, type Settings, unavailable } from '../../core/index.js';
import { tooBusy } from '../http/failures.js';
import { runJobProcess } from './job-process.js';
import type { Report, Work, WorkFailure, WorkResult } from './work.js';

const DEFAULT_MAX_BUILDS = 2;
const MAX_WAITING_OF_A_KIND = 64;
const MAX_ENDED = 256;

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
  onLog: ((entry: BuildLog) => void) | undefined;
  markEnded(): void;
}

/** Long work, a few of each kind at a time, in the order it was asked for. Disposing of it cancels what has not ended. */
export class Jobs implements AsyncDisposable {
  readonly #jobs = new Map<string, Job>();
  readonly #pending = new Map<string, Pending>();
  #isClosed = false;

  constructor(
    private readonly settings: Settings,
    private readonly onEnded: (job: Job) => void,
  ) {}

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
    const hint = `A daemon knows its last ${MAX_ENDED} jobs, until it stops.`;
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
    const limit = { build: this.settings.maxBuilds ?? DEFAULT_MAX_BUILDS, pull: 4, prune: 1, check: 1, usage: 1 }[kind];
    const [next] = this.#inState(kind, 'waiting');
    if (!next || this.#inState(kind, 'running').length >= limit) return;
    const { job, work, stopping, onLog } = next;
    job.state = 'running';
    const onReport = (report: Report): void =>
      void ('log' in report ? onLog?.(report.log) : Object.assign(job, report));
    void runJobProcess({ settings: this.settings, work }, stopping.signal, onReport).then(() => {
      this.#end(next);
      this.#advance(kind);
    });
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
    const ended = this.list().filter(({ endedMs }) => endedMs !== undefined);
    for (const { id } of ended.slice(0, -MAX_ENDED)) this.#jobs.delete(id);
    this.onEnded(job);
    markEnded();
  }
}
