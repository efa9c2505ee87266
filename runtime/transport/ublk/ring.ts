// As much of io_uring as it takes to send a driver its commands, laid out as in <linux/io_uring.h>.
import { closeSync, constants } from 'node:fs';
import type { Socket } from 'node:net';
import { systemCall } from '../../../core/index.js';
import { mapShared } from '../../system/memory-file.js';
import { readMessages } from '../../system/read-messages.js';
import { O_CLOEXEC } from '../../system/socket-pair.js';

const [SYS_SETUP, SYS_ENTER, SYS_REGISTER] = [425, 426, 427];
const [SETUP_CQSIZE, SETUP_SQE128] = [1 << 3, 1 << 10];
const [REGISTER_EVENTFD, ENTER_GETEVENTS, SQ_CQ_OVERFLOW] = [4, 1, 2];
const [OP_URING_CMD, SQE_ASYNC] = [46, 1 << 4];
const [SUBMISSIONS, COMPLETIONS, SQE_BYTES, CQE_BYTES, SQES_OFFSET] = [256, 4096, 128, 16, 0x1000_0000];
/** Where `struct io_uring_params` gives the place of each field of the rings. */
const PLACES = { sqTail: 44, sqFlags: 56, sqArray: 64, cqHead: 80, cqTail: 84, cqEntries: 100 };

const setUp = systemCall<[call: number, entries: number, parameters: Buffer]>('long syscall(long, long, void *)');
const enter = systemCall<[call: number, fd: number, submitted: number, awaited: 0, flags: number, mask: 0, size: 0]>(
  'long syscall(long, long, long, long, long, long, long)',
);
const register = systemCall<[call: number, fd: number, what: number, value: Int32Array, count: 1]>(
  'long syscall(long, long, long, void *, long)',
);
const eventfd = systemCall<[count: 0, flags: number]>('int eventfd(unsigned int, int)');

export interface Command {
  fd: number;
  operation: number;
  payload: Buffer;
  /** It may sleep, so a thread of the kernel's runs it. */
  mayBlock?: boolean;
}

/** The kernel ties a device's requests to the thread that sent its commands. It lasts as long as the process. */
export class Ring {
  readonly #fd: number;
  readonly #entries: Buffer;
  readonly #words: Int32Array;
  readonly #at: Record<keyof typeof PLACES, number>;
  readonly #events: Socket;
  readonly #listeners = new Map<number, (result: number) => void>();
  #lastId = 0;
  #unsubmitted = 0;

  constructor() {
    const parameters = Buffer.alloc(120);
    parameters.writeUInt32LE(COMPLETIONS, 4);
    parameters.writeUInt32LE(SETUP_CQSIZE | SETUP_SQE128, 8);
    this.#fd = setUp(SYS_SETUP, SUBMISSIONS, parameters);
    const word = (field: keyof typeof PLACES): number => parameters.readUInt32LE(PLACES[field]) / 4;
    this.#at = {
      sqTail: word('sqTail'),
      sqFlags: word('sqFlags'),
      sqArray: word('sqArray'),
      cqHead: word('cqHead'),
      cqTail: word('cqTail'),
      cqEntries: word('cqEntries'),
    };
    this.#words = new Int32Array(mapShared(this.#fd, 0, 4 * (this.#at.sqArray + SUBMISSIONS)).buffer);
    this.#entries = mapShared(this.#fd, SQES_OFFSET, SUBMISSIONS * SQE_BYTES);
    for (let index = 0; index < SUBMISSIONS; index++) this.#words[this.#at.sqArray + index] = index;

    const events = eventfd(0, O_CLOEXEC | constants.O_NONBLOCK);
    register(SYS_REGISTER, this.#fd, REGISTER_EVENTFD, Int32Array.of(events), 1);
    const count = Buffer.alloc(8);
    this.#events = readMessages(
      events,
      () => count,
      () => this.#takeCompletions(),
    ).unref();
    closeSync(events);
  }

  /** `onDone` gets the result, or a negative errno. Commands of one turn of the loop are submitted together. */
  send({ fd, operation, payload, mayBlock }: Command, onDone: (result: number) => void): void {
    if (this.#unsubmitted === SUBMISSIONS) this.#submit();
    const tail = Atomics.load(this.#words, this.#at.sqTail);
    const at = (tail & (SUBMISSIONS - 1)) * SQE_BYTES;
    const entries = this.#entries.fill(0, at, at + SQE_BYTES);
    do this.#lastId = (this.#lastId + 1) | 0;
    while (this.#listeners.has(this.#lastId));
    entries.writeUInt8(OP_URING_CMD, at);
    entries.writeUInt8(mayBlock ? SQE_ASYNC : 0, at + 1);
    entries.writeInt32LE(fd, at + 4);
    entries.writeUInt32LE(operation, at + 8);
    entries.writeInt32LE(this.#lastId, at + 32);
    payload.copy(entries, at + 48);
    Atomics.store(this.#words, this.#at.sqTail, tail + 1);
    if (this.#listeners.set(this.#lastId, onDone).size === 1) this.#events.ref();
    if (this.#unsubmitted++ === 0) queueMicrotask(() => this.#submit());
  }

  #submit(): void {
    while (this.#unsubmitted > 0) this.#unsubmitted -= enter(SYS_ENTER, this.#fd, this.#unsubmitted, 0, 0, 0, 0);
  }

  #takeCompletions(): void {
    const [words, at] = [this.#words, this.#at];
    // Those that come meanwhile wait for the next turn, so that the mount has its share.
    for (let head = Atomics.load(words, at.cqHead), tail = Atomics.load(words, at.cqTail); head !== tail; ) {
      const entry = at.cqEntries + ((head & (COMPLETIONS - 1)) * CQE_BYTES) / 4;
      const [id = 0, , result = 0] = words.subarray(entry, entry + 3);
      head = (head + 1) | 0;
      Atomics.store(words, at.cqHead, head);
      const listener = this.#listeners.get(id);
      this.#listeners.delete(id);
      listener?.(result);
    }
    if (Atomics.load(words, at.sqFlags) & SQ_CQ_OVERFLOW) enter(SYS_ENTER, this.#fd, 0, 0, ENTER_GETEVENTS, 0, 0);
    if (this.#listeners.size === 0) this.#events.unref();
  }
}

let ring: Ring | undefined;

export function processRing(): Ring {
  ring ??= new Ring();
  return ring;
}
