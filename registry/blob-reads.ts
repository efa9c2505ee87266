import { damaged, logFailure, unavailable } from '../core/index.js';
import type { Endpoint } from './endpoint.js';
import { connectionFailure, refusal, TransientFailure } from './failures.js';
import type { Reply } from './reply.js';

export interface BlobId {
  digest: string;
  size: number;
}

export interface BlobRange {
  blob: BlobId;
  start: number;
  end: number;
  /** What to do when the server sends the whole blob instead: read up to `start`, or throw `range-ignored`. */
  ifRangeIgnored: 'skip' | 'throw';
}

/** Where in the blob a reply's body starts. Only a 206 that says so starts anywhere but at 0. */
function bodyOffset(reply: Reply, { blob, start, end, ifRangeIgnored }: BlobRange): number {
  const { host } = reply.url;
  const [, first, total] = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(reply.header('content-range') ?? '') ?? [];
  const isPartial = reply.status === 206;
  const size = Number(isPartial ? total : reply.header('content-length'));
  if (!Number.isNaN(size) && size !== blob.size) {
    const message = `${host} has ${size} bytes for ${blob.digest}, but the manifest says ${blob.size}.`;
    throw damaged('blob-size-mismatch', message, 'Push the image again.');
  }
  const offset = isPartial ? Number(first) : 0;
  if (!(offset <= start)) {
    throw new TransientFailure('registry-wrong-range', `${host} sent another range than was asked for.`, 'Try again.');
  }
  if (!isPartial && end - start < blob.size && ifRangeIgnored === 'throw') {
    throw unavailable('range-ignored', `${host} does not serve ranges of blobs.`, 'Download the whole blob.');
  }
  return offset;
}

/** Reads blobs from one endpoint, a single range to a request. */
export class BlobReads {
  /** Where each blob was last redirected to. Going there directly saves a round trip on every ranged read. */
  readonly #locations = new Map<string, URL>();

  constructor(readonly endpoint: Endpoint) {}

  /** One try, which may end before the range does. */
  async *read(range: BlobRange, signal: AbortSignal): AsyncGenerator<Buffer> {
    const reply = await this.#request(range, signal);
    let position: number;
    try {
      position = bodyOffset(reply, range);
    } catch (error) {
      reply.discard();
      throw error;
    }
    try {
      for await (const chunk of reply.chunks()) {
        const wanted = chunk.subarray(Math.max(0, range.start - position), Math.max(0, range.end - position));
        position += chunk.length;
        if (wanted.length > 0) yield wanted;
        if (position > range.end) return;
      }
    } catch (error) {
      signal.throwIfAborted();
      throw connectionFailure(error, reply.url.host);
    }
  }

  async #request({ blob, start, end }: BlobRange, signal: AbortSignal): Promise<Reply> {
    const headers: Record<string, string> = end - start < blob.size ? { range: `bytes=${start}-${end - 1}` } : {};
    const get = (target: URL | string): Promise<Reply> =>
      this.endpoint.send({ method: 'GET', target, headers, signal });
    const location = this.#locations.get(blob.digest);
    if (location) {
      // Signed addresses expire, and each kind of store says so in its own way.
      const reply = await get(location).catch(logFailure('A remembered address failed', 'debug'));
      if (reply?.isOk) return reply;
      reply?.discard();
      this.#locations.delete(blob.digest);
    }
    const reply = await get(`blobs/${blob.digest}`);
    const wasRedirected = !this.endpoint.isOwn(reply.url);
    if (reply.isOk) {
      if (wasRedirected) this.#locations.set(blob.digest, reply.url);
      return reply;
    }
    const failure = await refusal(reply, this.endpoint.host, `the blob ${blob.digest}`);
    if (!wasRedirected || failure instanceof TransientFailure) throw failure;
    throw new TransientFailure('registry-storage', failure.message, "Try again, or tell the registry's operator.");
  }
}
