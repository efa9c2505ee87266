import { KiB, MiB } from '../../core/index.js';

const SAMPLES = 16;
/** A gigabit, until enough replies have been large enough to tell. */
const FIRST_BYTES_PER_MS = 125_000;
const LEAST_TIMED_BYTES = 256 * KiB;
/** Of what the link could have carried while it waited for a request's first byte. Much of that is never read. */
const WINDOW_SHARE = 1 / 3;
const WINDOW_BYTES = { least: 512 * KiB, most: 4 * MiB };

/** What a request costs where frames come from. A busy process makes replies seem slow, so the best of late count. */
export class LinkCost {
  readonly #latenciesMs: number[] = [];
  readonly #ratesPerMs = [FIRST_BYTES_PER_MS];

  /** Undefined until it is known. The first request also pays for a connection. */
  get latencyMs(): number | undefined {
    return this.#latenciesMs.length > 1 ? Math.min(...this.#latenciesMs) : undefined;
  }

  /** How much is worth fetching along with a miss. It is nothing from a local folder or a near peer. */
  get windowBytes(): number {
    const windowAt = (bytesPerMs: number): number => (this.latencyMs ?? 0) * bytesPerMs * WINDOW_SHARE;
    const bytes = windowAt(Math.max(...this.#ratesPerMs));
    if (Math.max(bytes, windowAt(FIRST_BYTES_PER_MS)) < WINDOW_BYTES.least) return 0;
    // With no window there would be no more samples, and a far link that was slow once would seem so for ever.
    return Math.min(Math.max(bytes, WINDOW_BYTES.least), WINDOW_BYTES.most);
  }

  /** A large reply only makes a sample that does not count. */
  async timeRequest<T>(request: () => Promise<T>): Promise<T> {
    const startedMs = performance.now();
    const reply = await request();
    this.noteLatency(performance.now() - startedMs);
    return reply;
  }

  noteLatency(ms: number): void {
    keepLast(this.#latenciesMs, ms);
  }

  noteTransfer(bytes: number, tookMs: number): void {
    if (bytes >= LEAST_TIMED_BYTES) keepLast(this.#ratesPerMs, bytes / tookMs);
  }
}

function keepLast(samples: number[], sample: number): void {
  if (samples.push(sample) > SAMPLES) samples.shift();
}
