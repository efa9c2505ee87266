import { closeSync, constants, existsSync, openSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { errorCode, HttpPool, joinChunks, responseTo } from '../../../core/index.js';
import type { VmmProcess } from '../vmm-process.js';
import type { ApiRequest } from './requests.js';

const O_PATH = 0o10000000;
const API_URL = new URL('http://localhost');
const MAX_REPLY_BYTES = 16_384;
const START_TIMEOUT_MS = 60_000;

/** Firecracker's HTTP API, over one connection that stays open. */
export class ApiClient {
  readonly #pool = new HttpPool({ maxSockets: 1 });

  private constructor(
    private readonly process: VmmProcess,
    private readonly socketFd: number,
  ) {
    void process.exited.then(() => {
      this.#pool[Symbol.dispose]();
      closeSync(socketFd);
    });
  }

  /** Waits until the process answers. */
  static async connect(process: VmmProcess, socketPath: string): Promise<ApiClient> {
    const deadlineMs = performance.now() + START_TIMEOUT_MS;
    const pause = async (): Promise<void> => {
      if (process.hasExited || performance.now() > deadlineMs) throw new Error('its API did not come up');
      await delay(1);
    };
    while (!existsSync(socketPath)) await pause();
    // Going through a descriptor lifts the limit of 107 bytes on the path, and a jail cannot swap the socket later.
    const client = new ApiClient(process, openSync(socketPath, O_PATH | constants.O_NOFOLLOW));
    for (;;) {
      try {
        await client.#exchange('GET', '/version');
        return client;
      } catch (error) {
        if (errorCode(error) !== 'ECONNREFUSED') throw error;
        await pause();
      }
    }
  }

  send([method, path, body]: ApiRequest): Promise<void> {
    return this.#exchange(method, path, JSON.stringify(body));
  }

  async #exchange(method: string, path: string, body?: string): Promise<void> {
    if (this.process.hasExited) throw new Error('it is no longer running');
    const socketPath = `/proc/self/fd/${this.socketFd}`;
    // Firecracker does not read chunked bodies.
    const headers = body ? { 'Content-Type': 'application/json', 'Content-Length': Buffer.byteLength(body) } : {};
    const response = await responseTo(this.#pool.open(API_URL, { socketPath, method, path, headers }).end(body));
    const reply = await joinChunks(response, (bytes) => {
      if (bytes > MAX_REPLY_BYTES) throw new Error(`${method} ${path}: the reply is too long`);
    });
    if (response.statusCode === 200 || response.statusCode === 204) return;
    throw new Error(`${method} ${path}: ${/"fault_message":\s*"(.*)"/s.exec(reply.toString())?.[1] ?? reply}`);
  }
}
