import { readFileSync, writevSync } from 'node:fs';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode } from '../../../core/index.js';
import type { ServedFiles } from '../../block/served-files.js';
import { readMessages } from '../../system/read-messages.js';
import { unmountDevice } from './device.js';
import { type Answer, FileSystem, type FileSystemOptions } from './file-system.js';
import { decodeRequest, encodeReplyHeader, MAX_REQUEST_BYTES, OPCODES } from './protocol.js';
import { RequestSlots } from './request-slots.js';

export interface SessionOptions extends FileSystemOptions {
  directory: string;
  /** The mounted device, and the two files of its requests. Earlier processes may have used them. */
  descriptors: [device: number, largeSlots: number, smallSlots: number];
}

const { EINTR, EIO } = constants.errno;
const KILL_CHECK_MS = 100;
/** Holds any request that waits, but a write. */
const SMALL_SLOT_BYTES = 128;

/** Takes requests from a mount's device and writes their replies, in any order. */
export class Session implements Disposable {
  readonly #waiting = new Map<bigint, { pid: number; abandonment: AbortController }>();
  readonly #fileSystem: FileSystem;
  readonly #fd: number;
  /** The kernel copies each request straight into a large one. Only writes stay there, since thousands of reads may wait. */
  readonly #slots: Record<'large' | 'small', RequestSlots>;
  readonly #requests: Socket;
  #mountPoint: string | undefined;

  constructor(files: ServedFiles, { directory, descriptors, ...options }: SessionOptions, onUnmounted: () => void) {
    const [fd, largeFd, smallFd] = descriptors;
    this.#fileSystem = new FileSystem(files, options);
    this.#fd = fd;
    this.#mountPoint = directory;
    const [large, small] = [new RequestSlots(largeFd, MAX_REQUEST_BYTES), new RequestSlots(smallFd, SMALL_SLOT_BYTES)];
    this.#slots = { large, small };
    for (const slots of [small, large]) for (const slot of slots.left) this.#takeOver(slot, slots);
    this.#requests = readMessages(
      fd,
      () => large.take(),
      (slot) => this.#receive(slot, large),
    );
    // The error is ENODEV, which is how the kernel reports an unmount.
    this.#requests.on('error', () => {
      this.#mountPoint = undefined;
      onUnmounted();
    });
  }

  /** Fails every request, now and later. */
  [Symbol.dispose](): void {
    for (const [unique, { abandonment }] of this.#waiting) {
      this.#reply(unique, EIO);
      abandonment.abort();
    }
    this.#waiting.clear();
    this.#requests.destroy();
    if (this.#mountPoint !== undefined) unmountDevice(this.#mountPoint);
  }

  /** The dead process may have answered it, or copied it, or died while the kernel was still filling it in. */
  #takeOver(slot: Buffer, slots: RequestSlots): void {
    const { unique } = decodeRequest(slot);
    // An empty reply to a request's interrupt does nothing, and is refused unless the kernel waits for that request.
    if (this.#waiting.has(unique) || !this.#reply(unique | 1n, 0)) return void slots.free(slot);
    this.#receive(slot, slots);
    // The kernel interrupts a request once, and the dead process may have been the one to hear it.
    void this.#abandonIfKilled(unique);
  }

  #receive(slot: Buffer, slots: RequestSlots): void {
    const request = decodeRequest(slot);
    const { opcode, unique, pid } = request;
    if (opcode === OPCODES.interrupt) void this.#abandonIfKilled(request.body.readBigUInt64LE(0));
    if (opcode === OPCODES.interrupt || opcode === OPCODES.forget || opcode === OPCODES.batchForget)
      return void slots.free(slot);
    // Its signal is made only when a request has to wait.
    const abandonment = new AbortController();
    const answer = this.#fileSystem.handle(request, abandonment);
    if (!(answer instanceof Promise)) {
      this.#reply(unique, answer);
      return void slots.free(slot);
    }
    const holder = opcode === OPCODES.write ? slots : this.#slots.small;
    const kept = holder === slots ? slot : holder.keepCopy(slot);
    if (kept !== slot) slots.free(slot);
    this.#waiting.set(unique, { pid, abandonment });
    void answer
      .catch(() => (abandonment.signal.aborted ? EINTR : EIO))
      .then((settled) => {
        if (this.#waiting.delete(unique)) this.#reply(unique, settled);
        holder.free(kept);
      });
  }

  /**
   * Any signal interrupts a request, and a VMM signals its own threads all the time. Failing those would
   * kill the guest. But a process cannot die while it waits for a reply, so one that was killed gets it now.
   */
  async #abandonIfKilled(unique: bigint): Promise<void> {
    for (let request = this.#waiting.get(unique); request; request = this.#waiting.get(unique)) {
      if (isBeingKilled(request.pid)) return request.abandonment.abort();
      await delay(KILL_CHECK_MS);
    }
  }

  /** False when the kernel has dropped the request, or the whole mount. */
  #reply(unique: bigint, answer: Answer): boolean {
    const isError = typeof answer === 'number';
    const header = encodeReplyHeader(unique, isError ? answer : 0, isError ? 0 : answer.length);
    try {
      writevSync(this.#fd, isError ? [header] : [header, answer]);
      return true;
    } catch (error) {
      if (!['ENOENT', 'ENODEV'].includes(errorCode(error) ?? '')) throw error;
      return false;
    }
  }
}

function isBeingKilled(pid: number): boolean {
  try {
    const pending = readFileSync(`/proc/${pid}/status`, 'latin1').matchAll(/^(?:Sig|Shd)Pnd:\s*(\w+)/gm);
    return [...pending].some(([, mask]) => (BigInt(`0x${mask}`) >> BigInt(constants.signals.SIGKILL - 1)) & 1n);
  } catch {
    // The thread has gone, or is in another namespace. While its request waits, this is asked again.
    return false;
  }
}
