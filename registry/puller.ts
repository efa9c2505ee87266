import { errorCode, errorMessage, joinChunks, log } from '../core/index.js';
import { MANIFEST_MEDIA_TYPES, MAX_DOCUMENT_BYTES } from '../formats/index.js';
import { pullAddresses } from './addresses.js';
import { type BlobId, type BlobRange, BlobReads } from './blob-reads.js';
import { connectionFailure, refusal, TransientFailure } from './failures.js';
import { formatImageName, type ImageName } from './image-name.js';
import { type RegistryOptions, RegistrySession } from './session.js';

/** A server that has another behind it is soon given up, and is then left alone for a while. */
const TRIES_BEFORE_NEXT_SERVER = 2;
const PASSED_OVER_MS = 60_000;

/** Reads one image's manifests and blobs, from its mirrors or its registry. It checks no digest. */
export class RegistryPuller implements AsyncDisposable {
  readonly #session: RegistrySession;
  /** In the order in which they are asked. */
  readonly #servers: BlobReads[];
  readonly #passedOverUntilMs = new Map<BlobReads, number>();

  constructor(
    readonly name: ImageName,
    options: RegistryOptions,
  ) {
    const addresses = pullAddresses(name, options.settings);
    this.#session = new RegistrySession(name, options);
    this.#servers = addresses.map((address) => new BlobReads(this.#session.endpoint(address, 'pull')));
  }

  async manifest(tagOrDigest: string): Promise<Buffer> {
    const signal = this.#session.signalWith();
    const headers = { accept: MANIFEST_MEDIA_TYPES.join(', ') };
    const fetchFrom = async ({ endpoint }: BlobReads): Promise<Buffer> => {
      const reply = await endpoint.send({ method: 'GET', target: `manifests/${tagOrDigest}`, headers, signal });
      if (!reply.isOk) throw await refusal(reply, endpoint.host, formatImageName(this.name));
      return reply.bytes(MAX_DOCUMENT_BYTES).catch((error: unknown) => {
        throw connectionFailure(error, endpoint.host);
      });
    };
    const session = this.#session;
    const documents = this.#fromAnyServer(signal, async function* (server, maxTries) {
      yield await session.retrying(signal, () => fetchFrom(server), maxTries);
    });
    return joinChunks(documents);
  }

  /** The whole blob. A download that breaks off goes on from where it was. */
  download(blob: BlobId, signal?: AbortSignal): AsyncIterable<Buffer> {
    return this.#resuming({ blob, start: 0, end: blob.size, ifRangeIgnored: 'skip' }, signal);
  }

  /** Throws `range-ignored` when the server can only send whole blobs. */
  async readRange(blob: BlobId, offset: number, length: number): Promise<Buffer> {
    const range: BlobRange = { blob, start: offset, end: offset + length, ifRangeIgnored: 'throw' };
    return joinChunks(this.#resuming(range));
  }

  #resuming(range: BlobRange, abort?: AbortSignal): AsyncIterable<Buffer> {
    const session = this.#session;
    const signal = session.signalWith(abort);
    let { start } = range;
    return this.#fromAnyServer(signal, async function* (server, maxTries) {
      let reply: AsyncGenerator<Buffer> | undefined;
      // Each chunk has tries of its own, so a download that moves forward never runs out of them.
      const nextChunk = async (): Promise<Buffer | undefined> => {
        const more = await reply?.next();
        if (more?.value || start === range.end) return more?.value;
        reply = server.read({ ...range, start }, signal);
        const first = await reply.next();
        if (!first.done) return first.value;
        const message = `${server.endpoint.host} cut the blob ${range.blob.digest} short.`;
        throw new TransientFailure('registry-short-blob', message, 'Try again, or push the image again.');
      };
      try {
        for (;;) {
          const chunk = await session.retrying(signal, nextChunk, maxTries);
          if (!chunk) return;
          start += chunk.length;
          yield chunk;
        }
      } finally {
        await reply?.return(undefined);
      }
    });
  }

  async *#fromAnyServer(
    signal: AbortSignal,
    read: (server: BlobReads, maxTries: number | undefined) => AsyncIterable<Buffer>,
  ): AsyncGenerator<Buffer> {
    const { world } = this.#session;
    for (const server of this.#servers) {
      if (world.nowMs() < (this.#passedOverUntilMs.get(server) ?? 0)) continue;
      const isLast = server === this.#servers.at(-1);
      try {
        return yield* read(server, isLast ? undefined : TRIES_BEFORE_NEXT_SERVER);
      } catch (error) {
        signal.throwIfAborted();
        if (isLast || errorCode(error) === 'range-ignored') throw error;
        (errorCode(error) === 'image-not-found' ? log.info : log.warn)(
          `${errorMessage(error)} Asking the next server.`,
        );
        this.#passedOverUntilMs.set(server, world.nowMs() + PASSED_OVER_MS);
      }
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#session[Symbol.asyncDispose]();
  }
}
