import type { IncomingMessage } from 'node:http';
import { ByteQueue } from '../cache/index.js';
import { errorCode, HttpPool, responseTo, unavailable } from '../core/index.js';
import { malformed } from '../formats/index.js';
import type { ClusterKey } from './cluster-key.js';
import { encryptDocument, FETCH_PATH, FETCH_REQUEST, type FetchRequest, readPiece } from './protocol.js';

/** Shorter than the server's own limit, so that it is this side that closes an idle connection. */
const KEEP_ALIVE_MS = 4000;

export interface Limits {
  /** For any byte, heartbeats included. */
  silenceMs: number;
  /** For the first data, while the peer says that it is working. */
  waitMs: number;
  /** From the first data to the last. */
  transferMs: number;
  maxBytes: number;
}

export function isTooSlow(error: unknown): boolean {
  return errorCode(error) === 'peer-too-slow';
}

/** Kept-alive connections to peers. */
export class PeerClient {
  readonly #pool = new HttpPool({ timeout: KEEP_ALIVE_MS });

  constructor(private readonly key: ClusterKey) {}

  /** The pieces of the reply. It throws `damaged` at bytes that no holder of the secret can have sent. */
  async *ask(address: string, question: FetchRequest, limits: Limits, signal: AbortSignal): AsyncGenerator<Buffer> {
    signal.throwIfAborted();
    const sent = this.#pool.open(new URL(`http://${address}${FETCH_PATH}`), { method: 'POST', signal });
    let reply: IncomingMessage | undefined;
    const tooSlow = (): Error => unavailable('peer-too-slow', `The peer ${address} is too slow.`, 'Check it.');
    const giveUp = (): void => void (reply ?? sent).destroy(tooSlow());
    let signs = 0;
    const onSign = (): void => {
      signs++;
      silence.refresh();
    };
    // Timers run before I/O. If this process was busy, the answer may be waiting to be read.
    const silence = setTimeout(() => {
      const before = signs;
      setImmediate(() => setImmediate(() => signs === before && giveUp()));
    }, limits.silenceMs);
    let deadline = setTimeout(giveUp, limits.waitMs);
    const startTransfer = (): void => {
      clearTimeout(deadline);
      deadline = setTimeout(giveUp, limits.transferMs);
    };
    try {
      reply = await responseTo(sent.once('finish', onSign).end(encryptDocument(this.key, FETCH_REQUEST, question)));
      if (reply.statusCode !== 200) throw new Error(`The peer ${address} answered ${reply.statusCode}.`);
      await using queue = new ByteQueue(reply.iterator({ destroyOnReturn: false }), onSign);
      onSign();
      for (let bytes = 0; ; ) {
        const piece = await readPiece(this.key, queue, bytes === 0 ? startTransfer : undefined);
        if (piece.length === 0) break;
        bytes += piece.length;
        if (bytes > limits.maxBytes) throw malformed('reply', 'is too long');
        yield piece;
        onSign();
      }
    } finally {
      signs++;
      clearTimeout(silence);
      clearTimeout(deadline);
      if (reply?.complete) reply.resume();
      else sent.destroy();
    }
  }

  close(): void {
    this.#pool[Symbol.dispose]();
  }
}
