import { Turns } from '../../core/index.js';

/** Each commit keeps every core busy and holds packs in memory. */
const CONCURRENT_COMMITS = 2;

/** `hurried` resolves when somebody waits for the commit. `succeed` and `fail` tell them, while the work goes on. */
type Work = (job: { hurried: Promise<void>; succeed(): void; fail(error: unknown): void }) => Promise<void>;

interface Job {
  outcome: Promise<void>;
  finished: Promise<void>;
  hurry(): void;
}

/** The commits that are under way, by the id of their capture. */
export class CommitQueue {
  readonly #jobs = new Map<string, Job>();
  readonly turns = new Turns(CONCURRENT_COMMITS);

  get pending(): number {
    return this.#jobs.size;
  }

  add(captureId: string, work: Work): void {
    if (this.#jobs.has(captureId)) return;
    let hurry = (): void => {};
    const hurried = new Promise<void>((resolve) => {
      hurry = resolve;
    });
    let finished = Promise.resolve();
    const outcome = new Promise<void>((succeed, fail) => {
      finished = work({ hurried, succeed, fail })
        .finally(() => this.#jobs.delete(captureId))
        .then(succeed, fail);
    });
    outcome.catch(() => {});
    this.#jobs.set(captureId, { outcome, finished, hurry });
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
      const jobs = [...this.#jobs].filter(([id]) => !failures.has(id));
      if (jobs.length === 0) return [...failures].flatMap(([id, error]) => (this.#jobs.has(id) ? [error] : []));
      const end = ([id, { finished }]: [string, Job]): Promise<unknown> =>
        this.outcomeOf(id).then(
          () => finished,
          (error: unknown) => failures.set(id, error),
        );
      await Promise.all(jobs.map(end));
    }
  }

  async idle(): Promise<void> {
    while (this.#jobs.size > 0) {
      for (const job of this.#jobs.values()) job.hurry();
      await Promise.all([...this.#jobs.values()].map(({ finished }) => finished));
    }
  }
}
