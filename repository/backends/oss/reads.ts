import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { type ByteRange, joinChunks, KiB, unavailable } from '../../../core/index.js';
import { type CallOptions, checkReadSize, type ReadOptions } from '../backend.js';
import { TransientError } from '../retry.js';
import { type Bucket, CHECKSUM_HEADER, isMissingKey } from './bucket.js';
import { garbledReply } from './refusals.js';
import { sha256Hex } from './signature.js';
import { LEAST_BYTES_IN_WINDOW } from './transport.js';

/** Larger objects are packs and hot sets, whose readers check each frame with a faster hash. */
const MAX_CHECKED_BYTES = 256 * KiB;
/** So many connections in a row may break, each with next to nothing brought, before a stream fails. */
const MAX_FRUITLESS_BREAKS = 8;

interface OpenObject {
  headers: IncomingHttpHeaders;
  /** Of the whole object. */
  size: number;
  chunks: AsyncIterable<Buffer>;
  close(): void;
}

interface BegunObject extends OpenObject {
  first: IteratorResult<Buffer>;
  rest: AsyncIterator<Buffer>;
}

export interface FetchedObject extends Pick<OpenObject, 'headers' | 'size'> {
  bytes: Buffer;
}

/** The end of an object whose size is not known. */
interface LastBytes {
  offset?: undefined;
  length: number;
}

export function fetchObject(
  bucket: Bucket,
  key: string,
  options: CallOptions & { range?: ByteRange | LastBytes },
): Promise<FetchedObject | undefined> {
  const { range, signal } = options;
  // The same wrong bytes three times are what is stored, and it is for the repository to call them damaged.
  const wrongDigests: Array<string | undefined> = [];
  const read = async (signal: AbortSignal, onProgress: () => void): Promise<FetchedObject | undefined> => {
    const object = await openObject(bucket, key, range, signal);
    onProgress();
    if (!object) return undefined;
    const { headers, size } = object;
    try {
      checkReadSize(Math.min(size, range?.length ?? size));
    } catch (error) {
      object.close();
      throw error;
    }
    const bytes = await joinChunks(object.chunks, onProgress);
    const checksum = range === undefined && size <= MAX_CHECKED_BYTES ? headers[CHECKSUM_HEADER] : undefined;
    const actual = checksum && sha256Hex(bytes);
    if (actual !== checksum && wrongDigests.filter((digest) => digest === actual).length < 2) {
      wrongDigests.push(actual);
      throw garbledReply(bucket.address, `${key} with a wrong checksum`);
    }
    return { headers, size, bytes };
  };
  return bucket.retrier.run(() => bucket.secondRequests.run(read, signal), signal);
}

/** A stream that breaks goes on from where it was, provided that the object is still the same. */
export async function streamObject(
  bucket: Bucket,
  key: string,
  { range, signal }: ReadOptions,
): Promise<AsyncIterable<Buffer> | undefined> {
  /** Waits for the first bytes too, so that a store that sends only headers meets the deadline. */
  const openAt = (part: ByteRange | undefined): Promise<BegunObject | undefined> => {
    const read = async (signal: AbortSignal, onProgress: () => void): Promise<BegunObject | undefined> => {
      const object = await openObject(bucket, key, part, signal);
      onProgress();
      if (!object) return undefined;
      const rest = object.chunks[Symbol.asyncIterator]();
      return { ...object, rest, first: await rest.next() };
    };
    return bucket.retrier.run(() => bucket.secondRequests.run(read, signal), signal);
  };
  const opened = await openAt(range);
  if (!opened) return undefined;

  return (async function* () {
    let current = opened;
    let offset = range?.offset ?? 0;
    const end = Math.min(opened.size, range ? offset + range.length : opened.size);
    const close = (): void => current.close();
    signal?.addEventListener('abort', close);
    try {
      for (let fruitlessBreaks = 0; ; ) {
        const startOffset = offset;
        try {
          for (let step = current.first; !step.done; step = await current.rest.next()) {
            signal?.throwIfAborted();
            offset += step.value.length;
            yield step.value;
          }
        } catch (error) {
          if (!(error instanceof TransientError)) throw error;
          fruitlessBreaks = offset - startOffset < LEAST_BYTES_IN_WINDOW ? fruitlessBreaks + 1 : 0;
          if (fruitlessBreaks === MAX_FRUITLESS_BREAKS) throw error.failure;
        }
        if (offset >= end) return;
        const reopened = await openAt({ offset, length: end - offset });
        current = reopened ?? current;
        if (reopened?.size !== opened.size || reopened.headers.etag !== opened.headers.etag) {
          const message = `${key} in ${bucket.address.location} changed while it was being read.`;
          throw unavailable('object-changed', message, 'Try again.');
        }
      }
    } finally {
      signal?.removeEventListener('abort', close);
      close();
    }
  })();
}

async function openObject(
  bucket: Bucket,
  key: string,
  range: ByteRange | LastBytes | undefined,
  signal: AbortSignal,
): Promise<OpenObject | undefined> {
  const { reply, refusal } = await bucket.send({
    method: 'GET',
    key,
    signal,
    headers: range && { range: rangeHeader(range) },
    expects: (refusal) => isMissingKey(refusal) || refusal.status === 416,
  });
  if (refusal) {
    if (isMissingKey(refusal)) return undefined;
    return { headers: refusal.headers, size: 0, chunks: (async function* () {})(), close: () => {} };
  }
  const sent = sentRange(reply);
  const offset = range ? (range.offset ?? Math.max(0, sent.size - range.length)) : 0;
  const end = Math.min(sent.size, range ? offset + range.length : sent.size);
  if (!(sent.offset <= offset && sent.offset + sent.length >= end)) {
    reply.destroy();
    throw garbledReply(bucket.address, `other bytes of ${key} than were asked for`);
  }
  const body = bucket.transport.chunksOf(reply);
  const isExact = sent.offset === offset && sent.offset + sent.length === end;
  const chunks = isExact ? body : slice(body, offset - sent.offset, end - sent.offset);
  return { headers: reply.headers, size: sent.size, chunks, close: () => reply.destroy() };
}

function rangeHeader({ offset, length }: ByteRange | LastBytes): string {
  // HTTP has no empty range.
  return offset === undefined ? `bytes=-${length}` : `bytes=${offset}-${offset + Math.max(1, length) - 1}`;
}

/** A server may ignore Range and send everything. Headers that are missing or disagree give NaN. */
function sentRange({ statusCode, headers }: IncomingMessage): ByteRange & { size: number } {
  const length = Number(headers['content-length']);
  if (statusCode !== 206) return { offset: 0, length, size: length };
  const [, first, last, size] = /^bytes (\d+)-(\d+)\/(\d+)$/.exec(headers['content-range'] ?? '') ?? [];
  const isConsistent = Number(last) - Number(first) + 1 === length && Number(last) < Number(size);
  return { offset: isConsistent ? Number(first) : Number.NaN, length, size: Number(size) };
}

async function* slice(chunks: AsyncIterable<Buffer>, start: number, end: number): AsyncIterable<Buffer> {
  let at = 0;
  for await (const chunk of chunks) {
    const wanted = chunk.subarray(Math.max(0, start - at), end - at);
    if (wanted.length > 0) yield wanted;
    at += chunk.length;
    if (at >= end) return;
  }
}
