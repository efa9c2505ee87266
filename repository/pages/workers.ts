import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';
import { type ErrorData, entryPoint, errorFromData, toSnapyardError } from '../../core/index.js';
import { type JobInput, type JobName, type JobOutput, loadNativeLibraries, runJobHere } from './jobs.js';

/** Each worker costs memory, and beyond four the disk or the network is the limit. */
export const WORKER_COUNT = Math.min(4, availableParallelism());
/** Less work than this is done sooner than a worker starts. */
const MAX_PAGES_IN_PLACE = 64;
/** A worker has its next job at hand when it finishes one. */
const JOBS_PER_WORKER = 2;
/** Long enough that a node which commits all day does not start a worker for each commit. */
const IDLE_EXIT_MS = 120_000;

interface Job {
  message: { name: JobName; input: unknown };
  transfer: ArrayBuffer[];
  resolve(output: never): void;
  reject(error: unknown): void;
}

const waiting: Job[] = [];
const workers = new Set<PageWorker>();

class PageWorker {
  readonly jobs: Job[] = [];
  readonly #thread: Worker;
  readonly #idleTimer: NodeJS.Timeout;

  constructor() {
    // A library that only workers have loaded is unloaded under the last of them as it exits, which can crash.
    loadNativeLibraries();
    // The flags of the process, such as a loader's, are not for the bundle.
    this.#thread = new Worker(entryPoint('pages.worker'), { execArgv: [] });
    this.#idleTimer = setTimeout(() => this.#exitIfIdle(), IDLE_EXIT_MS).unref();
    this.#thread.on('message', ({ output, error }: { output: never; error?: ErrorData }) => {
      const job = this.jobs.shift();
      if (error) job?.reject(errorFromData(error));
      else job?.resolve(output);
      this.#idleTimer.refresh();
      if (this.jobs.length === 0) this.#thread.unref();
      dispatch();
    });
    this.#thread.on('error', (error) => {
      workers.delete(this);
      for (const job of this.jobs.splice(0)) job.reject(toSnapyardError(error));
      dispatch();
    });
    this.#thread.unref();
  }

  take(job: Job): void {
    this.jobs.push(job);
    this.#thread.ref();
    this.#thread.postMessage(job.message, job.transfer);
  }

  #exitIfIdle(): void {
    if (this.jobs.length > 0) return;
    workers.delete(this);
    void this.#thread.terminate();
  }
}

function dispatch(): void {
  for (let job = waiting[0]; job; job = waiting[0]) {
    let [worker] = [...workers].sort((a, b) => a.jobs.length - b.jobs.length);
    if (!worker || (worker.jobs.length > 0 && workers.size < WORKER_COUNT)) {
      try {
        worker = new PageWorker();
        workers.add(worker);
      } catch (error) {
        // The host is out of threads or descriptors, so the workers that there are must do.
        if (!worker) {
          for (const refused of waiting.splice(0)) refused.reject(toSnapyardError(error));
          return;
        }
      }
    }
    if (worker.jobs.length >= JOBS_PER_WORKER) return;
    waiting.shift();
    worker.take(job);
  }
}

/** Starts the workers ahead of a large task, so that they load while its first reads are under way. */
export function warmWorkers(): void {
  while (workers.size < WORKER_COUNT) workers.add(new PageWorker());
}

/** Runs a job that covers `pageCount` pages. The buffers in `transfer` are unusable afterwards. */
export async function runPageJob<Name extends JobName>(
  name: Name,
  input: JobInput<Name>,
  pageCount: number,
  transfer: ArrayBuffer[] = [],
): Promise<JobOutput<Name>> {
  if (pageCount <= MAX_PAGES_IN_PLACE) return runJobHere(name, input);
  return new Promise((resolve, reject) => {
    waiting.push({ message: { name, input }, transfer, resolve, reject });
    dispatch();
  });
}
