/** Each commit keeps every core busy and holds packs in memory. */
const CONCURRENT_COMMITS = 2;

/** `hurried` resolves when somebody waits for the commit. `fail` tells them of a failure, while the work goes on. */
type Work = (job: { hurried: Promise<void>; fail(error: unknown): void }) => Promise<void>;

interface Job {
  outcome: Promise<void>;
  finished: Promise<void>;
  hurry(): void;
}

/** The commits that are under way, by the id of their capture. */
export class CommitQueue {
  readonly #jobs = new Map<string, Job>();
  readonly #waitingForTurn: Array<() => void> = [];
  #active = 0;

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
    const outcome = new Promise<void>((resolve, fail) => {
      finished = work({ hurried, fail })
        .finally(() => this.#jobs.delete(captureId))
        .then(resolve, fail);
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

  async inTurn<T>(work: () => Promise<T>): Promise<T> {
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
}
