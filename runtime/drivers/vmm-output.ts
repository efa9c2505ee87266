import { closeSync } from 'node:fs';
import { type OnReadOpts, Socket, type SocketConstructorOpts } from 'node:net';
import { StringDecoder } from 'node:string_decoder';
import { KiB, Pace } from '../../core/index.js';
import { openSocketPair } from '../system/socket-pair.js';

const KEPT_CHARACTERS = 16_384;
const DEFAULT_BYTES_PER_SECOND = 64 * KiB;
/** A serial port sends a byte at a time, and a read costs the same however little it brings. */
const LEAST_BYTES_PER_READ = 256;

/** Keeps the end of what a VMM and its guest's console say. It reads no faster than a rate, and the writer then waits. */
export class VmmOutput {
  text = '';
  /** For the VMM's standard output and error. Call `closeChildEnds` once it has them. */
  readonly childEnds: number[] = [];
  readonly #sockets: Socket[] = [];
  readonly #closings: Array<Promise<unknown>> = [];
  #pace: Pace | undefined = new Pace(DEFAULT_BYTES_PER_SECOND);

  constructor() {
    try {
      for (const _stream of ['output', 'error']) this.#addStream();
    } catch (error) {
      this.closeChildEnds();
      throw error;
    }
  }

  keep(text: string): void {
    this.text = (this.text + text).slice(-KEPT_CHARACTERS);
  }

  /** 0 is no limit. */
  limit(bytesPerSecond: number): void {
    this.#pace = bytesPerSecond > 0 ? new Pace(bytesPerSecond) : undefined;
  }

  closeChildEnds(): void {
    for (const fd of this.childEnds.splice(0)) closeSync(fd);
  }

  /** Reads the last words of a VMM that has gone. */
  async finish(): Promise<void> {
    this.limit(0);
    for (const socket of this.#sockets) socket.resume();
    await Promise.all(this.#closings);
  }

  #addStream(): void {
    const [fd, childEnd] = openSocketPair();
    this.childEnds.push(childEnd);
    const [buffer, decoder] = [Buffer.allocUnsafe(4 * KiB), new StringDecoder()];
    const callback = (length: number): boolean => {
      this.keep(decoder.write(buffer.subarray(0, length)));
      const waitMs = this.#pace?.book(Math.max(length, LEAST_BYTES_PER_READ)) ?? 0;
      if (waitMs > 0) setTimeout(() => socket.resume(), waitMs).unref();
      return waitMs === 0;
    };
    // Only this way of reading stops at once. A stream would go on until its buffer was full.
    const options: SocketConstructorOpts & { onread: OnReadOpts } = {
      fd,
      writable: false,
      onread: { buffer, callback },
    };
    const socket = new Socket(options).on('error', () => {});
    this.#sockets.push(socket);
    this.#closings.push(new Promise((resolve) => socket.once('close', resolve)));
  }
}
