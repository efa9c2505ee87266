import { present, type World } from '../../core/index.js';

/** The pace is that of the latest images, since those that an earlier run has built pass much faster. */
const PACE_IMAGES = 200;

/** How long the rest of a list will take. */
export class Estimate {
  done = 0;
  /** When the latest images ended, after the time at which the first of them could begin. */
  readonly #timesMs: number[];

  constructor(
    private readonly total: number,
    private readonly world: World,
  ) {
    this.#timesMs = [world.nowMs()];
  }

  countOne(): void {
    this.done++;
    if (this.#timesMs.push(this.world.nowMs()) > PACE_IMAGES + 1) this.#timesMs.shift();
  }

  /** Undefined until an image has ended. */
  get remainingMs(): number | undefined {
    if (this.done === 0) return undefined;
    const eachMs = (this.world.nowMs() - present(this.#timesMs[0])) / (this.#timesMs.length - 1);
    return Math.round(eachMs * (this.total - this.done));
  }
}
