import { closeSync, readFileSync, writevSync } from 'node:fs';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode } from '../../../core/index.js';
import type { ServedFiles } from '../../block/served-files.js';
import { type BlockOptions, type OpenStorage, serveBlocks } from '../../block/service.js';
import { mountDevice, unmountDevice } from './device.js';
import { type Answer, FileSystem } from './file-system.js';
import { decodeRequest, encodeReplyHeader, OPCODES, type Request } from './protocol.js';
import { readRequests } from './read-requests.js';

export interface MountOptions extends BlockOptions {
  directory: string;
  allowsOthers: boolean;
  readAheadBytes: number;
}

const { EINTR, EIO } = constants.errno;
const KILL_CHECK_MS = 100;

/** Makes this process serve one mount for its parent. */
export function serveMount(openStorage: OpenStorage): void {
  serveBlocks((files, options: MountOptions, onUnmounted) => new Session(files, options, onUnmounted), openStorage);
}

/** Mounts the folder, takes requests from the device and writes their replies, in any order. */
class Session implements Disposable {
  readonly #waiting = new Map<bigint, { pid: number; abandonment: AbortController }>();
  readonly #fileSystem: FileSystem;
  readonly #fd: number;
  readonly #requests: Socket;
  #mountPoint: string | undefined;

  constructor(files: ServedFiles, { directory, allowsOthers, readAheadBytes }: MountOptions, onUnmounted: () => void) {
    this.#fileSystem = new FileSystem(files, readAheadBytes);
    this.#fd = mountDevice(directory, allowsOthers);
    this.#mountPoint = directory;
    const onEnd = (): void => {
      this.#mountPoint = undefined;
      onUnmounted();
    };
    this.#requests = readRequests(this.#fd, (message) => this.#receive(decodeRequest(message)), onEnd);
  }

  /** Fails every request, now and later. */
  [Symbol.dispose](): void {
    for (const { abandonment } of this.#waiting.values()) abandonment.abort();
    this.#waiting.clear();
    this.#requests.destroy();
    closeSync(this.#fd);
    if (this.#mountPoint !== undefined) unmountDevice(this.#mountPoint);
  }

  #receive(request: Request): void {
    const { opcode, unique, pid } = request;
    if (opcode === OPCODES.forget || opcode === OPCODES.batchForget) return;
    if (opcode === OPCODES.interrupt) return void this.#abandonIfKilled(request.body.readBigUInt64LE(0));
    // Its signal is made only when a request has to wait.
    const abandonment = new AbortController();
    const answer = this.#fileSystem.handle(request, abandonment);
    if (!(answer instanceof Promise)) return void this.#reply(unique, answer);
    this.#waiting.set(unique, { pid, abandonment });
    void answer
      .catch(() => (abandonment.signal.aborted ? EINTR : EIO))
      .then((settled) => this.#waiting.delete(unique) && this.#reply(unique, settled));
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

  #reply(unique: bigint, answer: Answer): void {
    const isError = typeof answer === 'number';
    const header = encodeReplyHeader(unique, isError ? answer : 0, isError ? 0 : answer.length);
    try {
      writevSync(this.#fd, isError ? [header] : [header, answer]);
    } catch (error) {
      // The kernel has dropped the request, or the whole mount.
      if (!['ENOENT', 'ENODEV'].includes(errorCode(error) ?? '')) throw error;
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
