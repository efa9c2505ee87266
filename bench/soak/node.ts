import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as delay } from 'node:timers/promises';
import { SandboxClient } from '../../client/index.js';
import { loadSettings } from '../../core/index.js';
import { PROGRAM } from '../../test/support/cli.js';
import type { Journal, Kill } from './journal.js';

/** Whatever takes longer has hung. */
export const PATIENCE_MS = 280_000;

/** A daemon that is started again when a kill has ended it, as a service manager would. */
export class Node implements AsyncDisposable {
  #child: ChildProcess | undefined;
  #isReady = false;
  #isStopping = false;
  #isDoomed = false;
  readonly #kills: Kill[] = [];
  readonly #supervision: Promise<void>;

  constructor(
    readonly id: string,
    readonly home: string,
    private readonly environment: NodeJS.ProcessEnv,
    private readonly journal: Journal,
  ) {
    this.#supervision = this.#supervise();
  }

  get pid(): number {
    return Number(this.#child?.pid);
  }

  /** Says that the daemon is about to end, and that calls may fail until the next one is ready. */
  doom(): void {
    const kill = { victim: this.id, untilMs: Infinity, isOfOneVm: false };
    this.#kills.push(kill);
    this.journal.kills.push(kill);
    this.#isDoomed = true;
    this.#isReady = false;
  }

  /** Waits until the daemon is ready. */
  async client(): Promise<SandboxClient> {
    for (const endMs = Date.now() + PATIENCE_MS; !this.#isReady; await delay(100)) {
      if (Date.now() > endMs) throw new Error(`The node ${this.id} has not come back.`);
    }
    const settings = loadSettings({}, this.environment);
    return SandboxClient.open(settings, AbortSignal.timeout(PATIENCE_MS));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isStopping = true;
    this.#child?.kill('SIGTERM');
    const timer = setTimeout(() => this.#child?.kill('SIGKILL'), PATIENCE_MS);
    await this.#supervision;
    clearTimeout(timer);
  }

  async #supervise(): Promise<void> {
    while (!this.#isStopping) {
      this.#isDoomed = false;
      const isDoomed = (): boolean => this.#isDoomed || this.#child !== child;
      const child = spawn(process.execPath, [PROGRAM, 'serve', '--node-id', this.id], { env: this.environment });
      this.#child = child;
      createInterface(child.stderr).on('line', (line) => {
        appendFileSync(`${this.home}.log`, `${line}\n`);
        // A daemon whose mount was killed says so as it exits.
        if (!/^\{"level":"(info|warn)"/.test(line) && !isDoomed()) this.journal.fault(`${this.id} logged ${line}`);
      });
      child.stdout.once('data', () => {
        if (isDoomed()) return;
        for (const kill of this.#kills.splice(0)) kill.untilMs = Date.now();
        this.#isReady = true;
      });
      const [status, signal] = await once(child, 'exit');
      this.#isReady = false;
      if (isDoomed() || (this.#isStopping && status === 0)) continue;
      this.journal.fault(`The node ${this.id} ended with ${status ?? signal}.`);
      return;
    }
  }
}
