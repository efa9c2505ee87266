import { close, fstatSync, openSync, read, write } from 'node:fs';
import { type ByteRange, damaged, errorCode, koffi, logFailure, systemCall, Turns } from '../../core/index.js';
import { backgroundCall } from '../system/background-call.js';
import type { Content } from './content.js';

/** The pool of a process that serves files. A repository's folder may hold two thirds of it. */
export const POOL_THREADS = 24;
/** Reads have threads of their own, since a throttled disk holds every write. */
const TURNS = { read: new Turns(3), write: new Turns(4) };

export const PUNCH_HOLE_KEEPING_SIZE = 3;
const RWF_NOWAIT = 8;
const FALLOCATE = 'int fallocate(int, int, int64_t, int64_t)';
type Allocation = [fd: number, mode: number, offset: number, length: number];

export const fallocate = systemCall<Allocation>(FALLOCATE);
const fallocateInPool = backgroundCall<Allocation>(FALLOCATE);
const readVector = systemCall<[fd: number, vector: BigUint64Array, count: 1, offset: number, flags: number]>(
  'int64_t preadv2(int, void *, int, int64_t, int)',
);
const vector = new BigUint64Array(2);

/** A file on this node. Whatever could wait for its disk runs in the thread pool. */
export class LocalFile implements Content {
  readonly size: number;
  readonly #fd: number;
  /** Its opener, and each call under way. The descriptor must not become another file's under any of them. */
  #users = 1;
  #isClosed = false;
  #canReadCached = true;

  constructor(
    readonly path: string,
    flags: 'r' | 'r+' = 'r',
  ) {
    this.#fd = openSync(path, flags);
    this.size = fstatSync(this.#fd).size;
  }

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    const bytes = Buffer.allocUnsafe(length);
    if (this.#readCached(bytes, offset) === length) return bytes;
    return this.#use('read', () => this.#transfer(read, bytes, offset)).then(() => bytes);
  }

  store(offset: number, bytes: Buffer): Promise<void> {
    return this.#use('write', () => this.#transfer(write, bytes, offset));
  }

  /** It only saves space, so a failure is passed over. */
  async punch({ offset, length }: ByteRange): Promise<void> {
    await this.#use('write', () => fallocateInPool(this.#fd, PUNCH_HOLE_KEEPING_SIZE, offset, length));
  }

  close(): void {
    this.#isClosed = true;
    this.#release();
  }

  /** How much the page cache gave. */
  #readCached(bytes: Buffer, offset: number): number {
    if (!this.#canReadCached || this.#isClosed) return 0;
    vector.set([koffi().address(bytes), BigInt(bytes.length)]);
    try {
      return readVector(this.#fd, vector, 1, offset, RWF_NOWAIT);
    } catch (error) {
      this.#canReadCached = errorCode(error) === 'EAGAIN';
      return 0;
    }
  }

  async #use<T>(kind: keyof typeof TURNS, work: () => Promise<T>): Promise<T> {
    if (this.#isClosed) throw new Error(`${this.path} was closed.`);
    this.#users++;
    try {
      return await TURNS[kind].take(work);
    } finally {
      this.#release();
    }
  }

  async #transfer(call: Transfer, bytes: Buffer, offset: number): Promise<void> {
    for (let done = 0; done < bytes.length; ) {
      const count = await new Promise<number>((resolve, reject) =>
        call(this.#fd, bytes, done, bytes.length - done, offset + done, (error, moved) =>
          error ? reject(error) : resolve(moved),
        ),
      );
      if (count === 0) throw damaged('file-cut-off', `${this.path} was cut off while in use.`, 'Start the VM again.');
      done += count;
    }
  }

  #release(): void {
    // Closing a large file that was deleted frees its blocks, which takes long.
    if (--this.#users === 0) close(this.#fd, (error) => error && logFailure(`${this.path} was not closed`)(error));
  }
}

type Transfer = (
  fd: number,
  bytes: Buffer,
  at: number,
  length: number,
  position: number,
  onDone: (error: Error | null, moved: number) => void,
) => void;
