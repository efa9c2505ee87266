import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { constants } from 'node:os';
import { linkedAbort, PAGE_BYTES } from '../../../core/index.js';
import type { ServedFile } from '../../block/served-files.js';
import { mapShared, unmapShared } from '../../system/memory-file.js';
import {
  COMMIT_AND_FETCH,
  dataPosition,
  decodeRequest,
  encodeIoCommand,
  FETCH,
  OPERATIONS,
  QUEUE_DEPTH,
  REQUEST_BYTES,
} from './protocol.js';
import { processRing } from './ring.js';

const { EIO, EOPNOTSUPP } = constants.errno;

/** Answers one device's requests, each of which comes under a tag, until the device is stopped. */
export class Queue {
  /** Resolves once it has let go of the device. */
  readonly ended: Promise<void>;
  readonly #fd: number;
  readonly #requests: Buffer;
  /**
   * Every request fails after this. So it is after a write that failed, because a VMM whose writes the kernel
   * buffers has been told that it succeeded.
   */
  readonly #abandonment = linkedAbort();
  #liveTags = QUEUE_DEPTH;
  #onEnd: () => void = () => {};

  constructor(
    id: number,
    private readonly file: ServedFile,
  ) {
    this.#fd = openSync(`/dev/ublkc${id}`, 'r+');
    this.#requests = mapShared(this.#fd, 0, Math.ceil((QUEUE_DEPTH * REQUEST_BYTES) / PAGE_BYTES) * PAGE_BYTES, 'read');
    this.ended = new Promise((resolve) => {
      this.#onEnd = resolve;
    });
    for (let tag = 0; tag < QUEUE_DEPTH; tag++) this.#send(FETCH, tag, 0);
  }

  abandon(): void {
    this.#abandonment[Symbol.dispose]();
  }

  #send(operation: number, tag: number, result: number): void {
    processRing().send({ fd: this.#fd, operation, payload: encodeIoCommand(tag, result) }, (status) => {
      if (status < 0) return this.#endTag();
      void this.#answer(tag)
        .catch(() => -EIO)
        .then((answer) => this.#send(COMMIT_AND_FETCH, tag, answer));
    });
  }

  /** Gives the length, or a negative errno. */
  async #answer(tag: number): Promise<number> {
    const { operation, offset, length } = decodeRequest(this.#requests, tag);
    const request = this.#abandonment;
    request.signal.throwIfAborted();
    if (operation === OPERATIONS.read) {
      const bytes = await this.file.read(offset, length, request);
      return writeSync(this.#fd, bytes, 0, length, dataPosition(tag)) === length ? length : -EIO;
    }
    if (operation !== OPERATIONS.write) return -EOPNOTSUPP;
    try {
      const bytes = Buffer.allocUnsafe(length);
      if (readSync(this.#fd, bytes, 0, length, dataPosition(tag)) !== length) throw new Error('A write was cut short.');
      await this.file.write(offset, bytes, request);
      return length;
    } catch (error) {
      this.abandon();
      throw error;
    }
  }

  #endTag(): void {
    if (--this.#liveTags > 0) return;
    unmapShared(this.#requests);
    closeSync(this.#fd);
    this.#onEnd();
  }
}
