import { closeSync, readFileSync, writevSync } from 'node:fs';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode, errorMessage, isKind, log } from '../../../core/index.js';
import { decodeRequest, encodeReplyHeader, OPCODES, type Request } from './protocol.js';
import { readRequests } from './read-requests.js';

/** A reply's body, or a positive errno. */
export type Answer = Buffer | number;
export type Handler = (request: Request) => Answer | Promise<Answer>;

export interface SessionOptions {
  /** A failed read kills a VM, so its mount asks again for as long as the store is away. */
  waitsOutOutages: boolean;
  onFailure(error: unknown): void;
  onUnmounted(): void;
}

const { EINTR, EIO, ENOSPC } = constants.errno;
export const RETRY_DELAY_MS = 500;
const KILL_CHECK_MS = 100;
const ANSWER_CHECK_MS = 5;

/** Takes requests from the device and writes their replies, in any order. */
export class Session {
  readonly #waiting = new Map<bigint, Request>();
  readonly #requests: Socket;

  constructor(
    private readonly fd: number,
    private readonly handle: Handler,
    private readonly options: SessionOptions,
  ) {
    this.#requests = readRequests(fd, (message) => this.#receive(decodeRequest(message)), options.onUnmounted);
  }

  /** Fails every request, now and later. */
  close(): void {
    this.#waiting.clear();
    this.#requests.destroy();
    closeSync(this.fd);
  }

  /** Resolves once the requests on an inode that are waiting now have been answered. */
  async caughtUp(inode: number | undefined): Promise<void> {
    for (const request of [...this.#waiting.values()]) {
      while (request.inode === inode && this.#waiting.has(request.unique)) await delay(ANSWER_CHECK_MS);
    }
  }

  #receive(request: Request): void {
    if (request.opcode === OPCODES.forget || request.opcode === OPCODES.batchForget) return;
    if (request.opcode === OPCODES.interrupt) return void this.#abandonIfKilled(request.body.readBigUInt64LE(0));
    let answer: Answer | Promise<Answer>;
    try {
      answer = this.handle(request);
    } catch (error) {
      answer = this.#errnoOf(error);
    }
    if (answer instanceof Promise) void this.#replyLater({ ...request, body: Buffer.from(request.body) }, answer);
    else this.#reply(request.unique, answer);
  }

  async #replyLater(request: Request, firstTry: Promise<Answer>): Promise<void> {
    this.#waiting.set(request.unique, request);
    for (let tries = 1; this.#waiting.has(request.unique); tries++) {
      try {
        this.#settle(request.unique, await (tries === 1 ? firstTry : this.handle(request)));
      } catch (error) {
        if (!(this.options.waitsOutOutages && isKind(error, 'unavailable'))) {
          return this.#settle(request.unique, this.#errnoOf(error));
        }
        if (tries === 1) log.warn(`A guest waits for its data: ${errorMessage(error)}`);
        await delay(RETRY_DELAY_MS);
      }
    }
  }

  /**
   * Any signal interrupts a request, and a VMM signals its own threads all the time. Failing those would
   * kill the guest. But a process cannot die while it waits for a reply, so one that was killed gets it now.
   */
  async #abandonIfKilled(unique: bigint): Promise<void> {
    for (let request = this.#waiting.get(unique); request; request = this.#waiting.get(unique)) {
      if (isBeingKilled(request.pid)) this.#settle(unique, EINTR);
      else await delay(KILL_CHECK_MS);
    }
  }

  #settle(unique: bigint, answer: Answer): void {
    if (this.#waiting.delete(unique)) this.#reply(unique, answer);
  }

  #reply(unique: bigint, answer: Answer): void {
    const isError = typeof answer === 'number';
    const header = encodeReplyHeader(unique, isError ? answer : 0, isError ? 0 : answer.length);
    try {
      writevSync(this.fd, isError ? [header] : [header, answer]);
    } catch (error) {
      // The kernel has dropped the request, or the whole mount.
      if (!['ENOENT', 'ENODEV'].includes(errorCode(error) ?? '')) throw error;
    }
  }

  #errnoOf(error: unknown): number {
    this.options.onFailure(error);
    return ['ENOSPC', 'EDQUOT'].includes(errorCode(error) ?? '') ? ENOSPC : EIO;
  }
}

function isBeingKilled(pid: number): boolean {
  try {
    const pending = readFileSync(`/proc/${pid}/status`, 'latin1').matchAll(/^(?:Sig|Shd)Pnd:\s*(\w+)/gm);
    return [...pending].some(([, mask]) => (BigInt(`0x${mask}`) >> BigInt(constants.signals.SIGKILL - 1)) & 1n);
  } catch {
    return false;
  }
}
