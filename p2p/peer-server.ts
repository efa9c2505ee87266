import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { framesForPeer, hotSetDigest, hotSetForPeer, type NodeCache } from '../cache/index.js';
import type { Pace } from '../core/index.js';
import { ConnectionLimit, descriptorLimit, errorMessage, KiB, log, MiB, sharedWork } from '../core/index.js';
import type { ClusterKey } from './cluster-key.js';
import {
  decryptDocument,
  encryptPiece,
  FETCH_PATH,
  FETCH_REQUEST,
  type FetchRequest,
  HEARTBEAT,
  HEARTBEAT_MS,
  joinFrames,
  MAX_REQUEST_BYTES,
} from './protocol.js';

const MAX_REPLIES = 256;
/** The daemon's other work needs most of them. */
const DESCRIPTORS_PER_CONNECTION = 16;
/** Beyond this the store is surely quicker, so peers are turned away at once. */
const MAX_BACKLOG_MS = 4000;
const PIECE_BYTES = 256 * KiB;
const REQUEST_TIMEOUT_MS = 5000;
const STUCK_REPLY_MS = 30_000;
/** A burst shares one copy of a hot set. It is kept only briefly, since a hot set can be recorded again. */
const HOT_SETS = { maxSize: 128 * MiB, ttl: 10_000, ttlAutopurge: true };

/** Answers holders of the cluster secret from the node cache. */
export class PeerServer {
  readonly http: Server;
  uploadedBytes = 0;
  readonly #hotSets = new LRUCache<string, Buffer>({ ...HOT_SETS, sizeCalculation: ({ length }) => length });
  readonly #assembling = new Map<string, Promise<Buffer | undefined>>();
  readonly #connections = new ConnectionLimit(descriptorLimit() / DESCRIPTORS_PER_CONNECTION);
  #replies = 0;

  constructor(
    private readonly cache: NodeCache,
    private readonly key: ClusterKey,
    private readonly limit: Pace,
  ) {
    const options = { noDelay: true, requestTimeout: REQUEST_TIMEOUT_MS, keepAliveTimeout: STUCK_REPLY_MS };
    this.http = createServer(options, (request, response) => {
      this.#answer(request, response).catch((error: unknown) => {
        log.debug('A peer was not answered.', { reason: errorMessage(error) });
        response.destroy();
      });
    }).setTimeout(STUCK_REPLY_MS);
    this.http.on('connection', (socket) => this.#connections.add(socket));
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const refuse = (status: number): void => void response.writeHead(status, { connection: 'close' }).end();
    const isSmall = Number(request.headers['content-length']) <= MAX_REQUEST_BYTES;
    if (request.method !== 'POST' || request.url !== FETCH_PATH || !isSmall) return refuse(403);
    const question = decryptDocument(this.key, FETCH_REQUEST, await buffer(request));
    if (!question) return refuse(403);
    if (this.#replies >= MAX_REPLIES || this.limit.backlogMs > MAX_BACKLOG_MS) return refuse(503);

    const gone = new AbortController();
    const release = this.#connections.serve(request.socket);
    response.once('close', () => gone.abort()).once('close', () => release(true));
    response.writeHead(200, { 'content-type': 'application/octet-stream' }).flushHeaders();
    const heartbeat = setInterval(() => response.writableNeedDrain || response.write(HEARTBEAT), HEARTBEAT_MS);
    this.#replies++;
    try {
      await this.#send(response, await this.#find(question), gone.signal);
    } finally {
      this.#replies--;
      clearInterval(heartbeat);
    }
  }

  async #find({ subject, ...terms }: FetchRequest): Promise<Buffer> {
    if ('pack' in subject) return joinFrames(await framesForPeer(this.cache, subject.pack, subject.wants, terms));
    const digest = hotSetDigest(subject.hotSet);
    const known = this.#hotSets.get(digest);
    if (known) return known;
    // One that may not fetch never waits for one that may, or two nodes could wait for each other.
    const job = `${digest}/${terms.mayFetch}`;
    const bytes = await sharedWork(this.#assembling, job, () => hotSetForPeer(this.cache, subject.hotSet, terms));
    if (bytes) this.#hotSets.set(digest, bytes);
    return bytes ?? Buffer.alloc(0);
  }

  async #send(response: ServerResponse, bytes: Buffer, signal: AbortSignal): Promise<void> {
    for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
      signal.throwIfAborted();
      const piece = bytes.subarray(at, at + PIECE_BYTES);
      const waitMs = this.limit.book(piece.length);
      if (waitMs > 0) await delay(waitMs, undefined, { signal });
      this.uploadedBytes += piece.length;
      if (!response.write(encryptPiece(this.key, piece))) await once(response, 'drain', { signal });
    }
    response.end(encryptPiece(this.key, Buffer.alloc(0)));
  }
}
