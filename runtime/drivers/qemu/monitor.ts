import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { memberOf, tryParseJson } from '../../../core/index.js';

interface Waiter {
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** A client of QMP, QEMU's control protocol. Commands may be sent without waiting, and are answered in order. */
export class Monitor {
  readonly #waiters: Waiter[] = [];
  readonly #eventWaiters = new Map<unknown, Waiter>();

  constructor(private readonly socket: Socket) {
    createInterface({ input: socket })
      .on('line', (line) => this.#receive(line))
      .on('error', () => {});
    socket.on('close', () => {
      const waiters = [...this.#waiters.splice(0), ...this.#eventWaiters.values()];
      for (const waiter of waiters) waiter.reject(new Error('its monitor closed'));
    });
  }

  #receive(line: string): void {
    const message = tryParseJson(line);
    // QEMU was killed in the middle of a line.
    if (message === undefined) this.socket.destroy();
    const [result, error] = [memberOf(message, 'return'), memberOf(message, 'error')];
    if (error !== undefined) this.#waiters.shift()?.reject(new Error(String(memberOf(error, 'desc'))));
    else if (result !== undefined) this.#waiters.shift()?.resolve(result);
    else this.#eventWaiters.get(memberOf(message, 'event'))?.resolve(undefined);
  }

  execute(command: string, args: object = {}): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.socket.destroyed) return reject(new Error('its monitor closed'));
      this.#waiters.push({ resolve, reject });
      this.socket.write(`${JSON.stringify({ execute: command, arguments: args })}\n`);
    });
  }

  nextEvent(name: string): Promise<unknown> {
    return new Promise((resolve, reject) => this.#eventWaiters.set(name, { resolve, reject }));
  }

  /** Runs a command of the text monitor, for what QMP lacks. */
  async executeText(line: string): Promise<string> {
    return String(await this.execute('human-monitor-command', { 'command-line': line }));
  }
}
