import { LRUCache } from 'lru-cache';
import { abortable, newNonce, unavailable } from '../../../core/index.js';
import type { CellValue, ReplaceOptions } from '../backend.js';
import { TransientError } from '../retry.js';
import { type Bucket, isMissingKey } from './bucket.js';
import { hasConditionalWrites } from './probe.js';
import { fetchObject } from './reads.js';
import type { Refusal } from './refusals.js';
import { sha256Hex } from './signature.js';

/** Lets a writer recognise its own write. */
const NONCE_HEADER = 'x-amz-meta-write';
/** Far less than the time for which a tombstone stays, so a cell that was seen within it has not been deleted. */
export const REMEMBERED_VERSIONS = { max: 20_000, ttl: 3_600_000 };

/** Only an ETag that has the form of a digest is taken to change with every write. */
export function stampOf(etag: string | undefined): string | undefined {
  return /^"?([0-9a-f]{32})"?$/i.exec(etag ?? '')?.[1];
}

/** A cell never holds the same bytes twice, so their digest serves as its version. */
export function versionOf(bytes: Buffer): string {
  return sha256Hex(bytes);
}

type Condition = { 'if-match': string } | { 'if-none-match': string };

export class ConditionalWrites {
  /** The ETags of versions that were read or written here. */
  readonly #tags = new LRUCache<string, string>(REMEMBERED_VERSIONS);
  #isConditional: Promise<boolean> | undefined;
  /** Where the store checks nothing, this process's own writes take turns. */
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly bucket: Bucket,
    private readonly settings: { stateDir: string; singleWriter?: boolean },
  ) {}

  async read(key: string, signal?: AbortSignal): Promise<CellValue | undefined> {
    const current = await fetchObject(this.bucket, key, { signal });
    if (!current) return undefined;
    const version = versionOf(current.bytes);
    this.#tags.set(version, current.headers.etag);
    return { bytes: current.bytes, version, stamp: stampOf(current.headers.etag) };
  }

  /** Writes only if the key is at `version`, or is absent for undefined. */
  async write(key: string, bytes: Buffer, version: string | undefined, options: ReplaceOptions): Promise<boolean> {
    const { signal, stillExists } = options;
    const tag = version !== undefined && stillExists ? this.#tags.get(version) : undefined;
    const known = version === undefined ? { 'if-none-match': '*' } : tag && { 'if-match': tag };
    if (await this.#probeOnce(signal)) return this.#write(key, bytes, version, true, signal, known || undefined);
    if (!this.settings.singleWriter) {
      throw unavailable(
        's3-no-conditional-writes',
        `${this.bucket.address.endpoint.origin} has no conditional writes, so two writers could lose each other's snapshots.`,
        'Use a store that has them, or pass --single-writer if only one process ever writes at a time.',
      );
    }
    const turn = this.#lastTurn.then(() => this.#write(key, bytes, version, false, signal));
    this.#lastTurn = turn.catch(() => {});
    return abortable(turn, signal);
  }

  async #probeOnce(signal?: AbortSignal): Promise<boolean> {
    const isOurs = this.#isConditional === undefined;
    this.#isConditional ??= hasConditionalWrites(this.bucket, this.settings, signal).catch((error: unknown) => {
      this.#isConditional = undefined;
      throw error;
    });
    try {
      return await abortable(this.#isConditional, isOurs ? undefined : signal);
    } catch (error) {
      // Another caller's probe may have ended only because that caller left.
      signal?.throwIfAborted();
      if (isOurs || !(error instanceof Error) || error.name !== 'AbortError') throw error;
      return this.#probeOnce(signal);
    }
  }

  /**
   * The condition is what makes this safe. Unless it is `known`, reading first gives the ETag for it, finds our own
   * write when its reply was lost, and finds the key missing, where MinIO would let If-Match pass.
   */
  #write(
    key: string,
    body: Buffer,
    version: string | undefined,
    isConditional: boolean,
    signal?: AbortSignal,
    known?: Condition,
  ): Promise<boolean> {
    const { bucket } = this;
    const expects = (refusal: Refusal): boolean => refusal.status === 412 || isMissingKey(refusal);
    const nonce = newNonce(bucket.world);
    const put = async (condition: Condition): Promise<boolean> => {
      const headers = { [NONCE_HEADER]: nonce, ...(isConditional && condition) };
      signal?.throwIfAborted();
      // With no condition, a write that was broken off could still land, on top of the next turn's.
      const until = isConditional ? signal : undefined;
      const { reply } = await bucket.send({ method: 'PUT', key, body, headers, expects, signal: until });
      if (!reply) return false;
      await bucket.transport.readBody(reply);
      if (version !== undefined) this.#tags.delete(version);
      this.#tags.set(versionOf(body), reply.headers.etag);
      return true;
    };
    return bucket.retrier.run(async (earlierAttempts) => {
      if (known && earlierAttempts === 0 && (await put(known))) return true;
      const current = await fetchObject(bucket, key, { signal });
      if (current?.headers[NONCE_HEADER] === nonce) return true;
      if ((current && versionOf(current.bytes)) !== version) return false;
      if (await put(current ? { 'if-match': current.headers.etag ?? '""' } : { 'if-none-match': '*' })) return true;
      // The next attempt's read tells a lost race from a damaged ETag.
      const message = `${bucket.address.location} refuses to write ${key} although its condition holds.`;
      throw new TransientError(unavailable('s3-condition', message, 'Check any proxy or cache on the way.'));
    }, signal);
  }
}
