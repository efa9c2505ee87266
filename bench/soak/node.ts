import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as delay } from 'node:timers/promises';
import { SandboxClient } from '../../client/index.js';
import { EXIT_CODES, loadSettings } from '../../core/index.js';
import { PROGRAM } from '../../test/support/cli.js';
import { type Journal, type Kill, REPOSITORY } from './journal.js';
import type { Volume } from './volume.js';

/** Whatever takes longer has hung. */
export const PATIENCE_MS = 280_000;
const PAGE_WAIT_MS = 10_000;
const RESTART_GAP_MS = 2000;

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
    /** Its state directory. */
    readonly volume: Volume,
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

  /** Nothing, if it does not answer soon. */
  async page(path: string): Promise<string> {
    const headers = { 'x-api-key': readFileSync(join(this.home, 'api-key'), 'utf8').trim() };
    const signal = AbortSignal.timeout(PAGE_WAIT_MS);
    // A connection that is kept would count as the daemon's leak for ten minutes.
    return fetch(`http://${this.environment.SNAPYARD_LISTEN}${path}`, {
      headers: { ...headers, connection: 'close' },
      signal,
    }).then(
      async (reply) => `${reply.status} ${await reply.text()}`,
      () => '',
    );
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
      const isRefusedByOutage = (): boolean =>
        this.#kills.length > 0 && [this.id, REPOSITORY].some((subject) => this.journal.wasOut(subject));
      const child = spawn(process.execPath, [PROGRAM, 'serve', '--node-id', this.id], { env: this.environment });
      this.#child = child;
      createInterface(child.stderr).on('line', (line) => {
        appendFileSync(`${this.home}.log`, `${line}\n`);
        if (!/^\{"level":"(info|warn)"/.test(line) && !isDoomed() && !isRefusedByOutage())
          this.journal.fault(`${this.id} logged ${line}`);
      });
      child.stdout.once('data', () => {
        if (isDoomed()) return;
        for (const kill of this.#kills.splice(0)) kill.untilMs = Date.now();
        this.#isReady = true;
      });
      const [status, signal] = await once(child, 'exit');
      this.#isReady = false;
      if (isDoomed() || (this.#isStopping && status === 0)) continue;
      if (status === EXIT_CODES.unavailable && isRefusedByOutage()) {
        await delay(RESTART_GAP_MS);
        continue;
      }
      this.journal.fault(`The node ${this.id} ended with ${status ?? signal}.`);
      return;
    }
  }
}
