import { KiB, MiB } from '../../core/index.js';

const SAMPLES = 16;
/** A gigabit, until a reply has been large enough to tell. */
const FIRST_BYTES_PER_MS = 125_000;
const LEAST_TIMED_BYTES = 256 * KiB;
/** Of what the link could have carried while it waited for a request's first byte. Much of that is never read. */
const WINDOW_SHARE = 0.5;
const WINDOW_BYTES = { least: 512 * KiB, most: 4 * MiB };

/** What a request costs where frames come from. A busy process makes replies seem late, so the soonest of late counts. */
export class LinkCost {
  readonly #latenciesMs: number[] = [];
  readonly #transfers: Array<{ bytes: number; tookMs: number }> = [];

  /** Undefined until it is known. The first request also pays for a connection. */
  get latencyMs(): number | undefined {
    return this.#latenciesMs.length > 1 ? Math.min(...this.#latenciesMs) : undefined;
  }

  /** How much is worth fetching along with a miss. It is nothing from a local folder or a near peer. */
  get windowBytes(): number {
    // Taken together, because a short reply that was waiting in a buffer seems to come at any speed.
    const total = (field: 'bytes' | 'tookMs'): number => this.#transfers.reduce((sum, each) => sum + each[field], 0);
    const bytesPerMs = this.#transfers.length > 0 ? total('bytes') / total('tookMs') : FIRST_BYTES_PER_MS;
    const bytes = (this.latencyMs ?? 0) * bytesPerMs * WINDOW_SHARE;
    return bytes < WINDOW_BYTES.least ? 0 : Math.min(bytes, WINDOW_BYTES.most);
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
    if (bytes >= LEAST_TIMED_BYTES) keepLast(this.#transfers, { bytes, tookMs });
  }
}

function keepLast<Sample>(samples: Sample[], sample: Sample): void {
  if (samples.push(sample) > SAMPLES) samples.shift();
}
