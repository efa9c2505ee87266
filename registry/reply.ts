import type { Dispatcher } from 'undici';
import { KiB, logFailure } from '../core/index.js';

const DRAINED_BYTES = 64 * KiB;

/** A response whose body must be read or discarded, or else its connection stays taken. */
export class Reply {
  readonly status: number;

  /** `url` is the one that answered, after any redirects. */
  constructor(
    readonly url: URL,
    private readonly response: Dispatcher.ResponseData,
  ) {
    this.status = response.statusCode;
  }

  get isOk(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  header(name: string): string | undefined {
    const value = this.response.headers[name];
    return Array.isArray(value) ? value.join(', ') : value;
  }

  /** Leaving the loop early closes the connection. */
  chunks(): AsyncIterable<Buffer> {
    return this.response.body;
  }

  /** Stops once it has more than `limitBytes`, which the caller can tell from the length. */
  async bytes(limitBytes: number): Promise<Buffer> {
    const chunks: Buffer[] = [];
    let length = 0;
    for await (const chunk of this.chunks()) {
      chunks.push(chunk);
      length += chunk.length;
      if (length > limitBytes) break;
    }
    return Buffer.concat(chunks);
  }

  /** A short body is drained, which keeps the connection; a long one closes it. */
  discard(): void {
    this.response.body
      .dump({ limit: DRAINED_BYTES })
      .catch(logFailure('A reply broke off while it was discarded', 'debug'));
  }
}
