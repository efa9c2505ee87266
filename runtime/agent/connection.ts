import type { Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { brokenProtocol, disconnected, guestError, timedOut } from './errors.js';
import { REPLIES, REQUESTS, type RequestName, STEPS } from './protocol.js';
import { encodeFrame, type Field, FieldReader, type Frame, FrameDecoder } from './wire.js';

/** Long, because a guest stalls while its store is away, and must then go on. */
const REPLY_TIMEOUT_MS = 300_000;
/** A flood of tiny events would otherwise keep everything else in this process waiting. */
const EVENTS_PER_TURN = 256;

export interface Request {
  name: RequestName;
  fields?: readonly Field[];
  /** Completes "Cannot ... in the guest". */
  action: string;
  /** Counted from when the requests before it are answered. Infinity waits as long as the connection lives. */
  timeoutMs?: number;
  /** After a good reply the connection carries events or raw bytes, and no more requests. */
  takesOver?: boolean;
}

interface Pending {
  request: Request;
  resolve(reply: FieldReader): void;
  reject(error: unknown): void;
}

/** One connection to the agent. Requests may be pipelined: they run, and are answered, in the order of the calls. */
export class Connection {
  readonly #decoder = new FrameDecoder();
  readonly #pending: Pending[] = [];
  #deadline: NodeJS.Timeout | undefined;
  #failure: { error: unknown } | undefined;
  #isTakenOver = false;
  #events = 0;
  #wakeReader: (() => void) | undefined;

  constructor(private readonly socket: Socket) {
    socket.setNoDelay(true);
    socket.on('readable', this.#onReadable);
    socket.on('end', this.#onEnd);
    socket.on('close', this.#onEnd);
    socket.on('error', (error) => this.close(disconnected(error)));
  }

  get isIdle(): boolean {
    return !this.#failure && !this.#isTakenOver && this.#pending.length === 0;
  }

  call(request: Request): Promise<FieldReader> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure.error;
      const frame = encodeFrame(REQUESTS[request.name], request.fields ?? []);
      if (this.#pending.push({ request, resolve, reject }) === 1) this.#startDeadline();
      // Requests made in one turn of the event loop share a packet.
      if (!this.socket.writableCorked) {
        this.socket.cork();
        process.nextTick(() => this.socket.uncork());
      }
      this.socket.write(frame);
    });
  }

  /** The next event of a connection that was taken over. The socket is read only on demand, which is the back pressure. */
  async nextEvent(): Promise<Frame> {
    if (++this.#events % EVENTS_PER_TURN === 0) await nextTurn();
    for (;;) {
      if (this.#failure) throw this.#failure.error;
      const frame = this.#nextFrame();
      if (frame) return frame;
      if (this.socket.destroyed || this.socket.readableEnded) throw disconnected();
      await new Promise<void>((resolve) => {
        this.#wakeReader = resolve;
      });
    }
  }

  /** Gives up the socket of a connection that was taken over. */
  intoSocket(): Socket {
    this.socket.off('readable', this.#onReadable).off('end', this.#onEnd).off('close', this.#onEnd);
    const early = this.#decoder.takeRest();
    if (early.length > 0) this.socket.unshift(early);
    return this.socket;
  }

  /** Closes the connection when the signal aborts, until the returned function is called. */
  closeOnAbort(signal: AbortSignal | undefined): () => void {
    const abort = (): void => this.close(signal?.reason);
    const forget = (): void => {
      signal?.removeEventListener('abort', abort);
      this.socket.off('close', forget);
    };
    if (signal?.aborted) abort();
    signal?.addEventListener('abort', abort);
    if (signal) this.socket.once('close', forget);
    return forget;
  }

  close(error: unknown = disconnected()): void {
    this.#failure ??= { error };
    clearTimeout(this.#deadline);
    this.socket.destroy();
    for (const pending of this.#pending.splice(0)) pending.reject(this.#failure.error);
    this.#wakeReader?.();
  }

  // Events that arrived before the end can still be read.
  readonly #onEnd = (): void => (this.#isTakenOver ? this.#wakeReader?.() : this.close());

  readonly #onReadable = (): void => {
    try {
      while (!this.#isTakenOver && !this.#failure) {
        const frame = this.#nextFrame();
        if (!frame) return;
        this.#settle(frame);
      }
      this.#wakeReader?.();
    } catch (error) {
      this.close(error);
    }
  };

  #nextFrame(): Frame | undefined {
    for (;;) {
      const frame = this.#decoder.next();
      if (frame) return frame;
      const chunk: unknown = this.socket.read();
      if (!Buffer.isBuffer(chunk)) return undefined;
      this.#decoder.push(chunk);
    }
  }

  #settle({ type, payload }: Frame): void {
    const pending = this.#pending[0];
    const fields = new FieldReader(payload);
    if (pending && type === REPLIES.ok) {
      this.#isTakenOver = pending.request.takesOver ?? false;
      pending.resolve(fields);
    } else if (pending && type === REPLIES.error) {
      pending.reject(guestError(fields.u32(), STEPS[fields.u32()] ?? 'call', pending.request.action));
    } else {
      throw brokenProtocol(`a frame of type ${type} came unasked`);
    }
    this.#pending.shift();
    this.#startDeadline();
  }

  #startDeadline(): void {
    clearTimeout(this.#deadline);
    if (!this.#pending[0]) return;
    const { action, timeoutMs = REPLY_TIMEOUT_MS } = this.#pending[0].request;
    if (timeoutMs === Infinity) return;
    this.#deadline = setTimeout(() => this.close(timedOut(action, timeoutMs)), timeoutMs);
  }
}
