import { type ChildProcess, spawn } from 'node:child_process';
import { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { errorMessage, log, type SnapyardError, toSnapyardError, unavailable } from '../../core/index.js';
import { preferForKilling, weighSession } from '../system/scheduling.js';
import type { Phase, SpawnOptions, Vmm, VmmExit } from './driver.js';
import { KillPipe } from './kill-pipe.js';
import { VmmOutput } from './vmm-output.js';

const CAUSE_LINE = /^snapyard-agent:|Kernel panic/;
const EXIT_AFTER_FAILURE_MS = 200;

/** A VMM's process, whatever the VMM. */
export class VmmProcess {
  readonly phaseMs: Partial<Record<Phase, number>> = {};
  readonly exited: Promise<VmmExit>;
  readonly #child: ChildProcess;
  #spawnFailure: SnapyardError | undefined;
  readonly #output = new VmmOutput();
  #wasKilled = false;
  #hasExited = false;

  /** The process gets `extras` as its descriptors from 3 on: a new socket, or one of ours. */
  constructor(
    private readonly name: string,
    [program, ...args]: readonly [string, ...string[]],
    { workDir, network }: SpawnOptions,
    extras: ReadonlyArray<'pipe' | number> = [],
  ) {
    let killPipe: KillPipe | undefined;
    // It is detached so that Ctrl-C reaches only its owner, who may want to capture it first.
    const start = (stdin: number): ChildProcess =>
      spawn(program, args, {
        cwd: workDir,
        env: {},
        detached: true,
        stdio: [stdin, ...this.#output.childEnds, ...extras],
      });
    try {
      killPipe = new KillPipe();
      const { childEnd } = killPipe;
      this.#child = network.kind === 'tap' ? network.inside(() => start(childEnd)) : start(childEnd);
    } catch (error) {
      killPipe?.close();
      throw error;
    } finally {
      this.#output.closeChildEnds();
    }
    if (this.#child.pid !== undefined) killPipe.tieTo(this.#child.pid);
    weighSession(this.#child.pid);
    preferForKilling(this.#child.pid);
    log.debug(`Started ${name}.`, { pid: this.#child.pid, program, args });

    this.#child.on('error', (error) => {
      this.#spawnFailure ??= toSnapyardError(error);
      this.#output.keep(`${error.message}\n`);
    });
    this.exited = new Promise((resolve) => {
      this.#child.once('close', async (status, signal) => {
        killPipe.close();
        await this.#output.finish();
        this.#hasExited = true;
        const ending = signal ? `was ended by ${signal}` : `exited with status ${status}`;
        resolve({ wasKilled: this.#wasKilled, description: `${name} ${ending}${this.#lastMessage()}` });
      });
    });
  }

  get pid(): number {
    return this.#child.pid ?? -1;
  }

  get hasExited(): boolean {
    return this.#hasExited;
  }

  socket(fd: number): Socket {
    const socket = this.#child.stdio?.[fd];
    if (socket instanceof Socket) return socket;
    throw unavailable('vmm-failed', `${this.name} could not be started.`, 'Check the limit on open files.');
  }

  #lastMessage(): string {
    const lines = this.#output.text.split(/[\r\n]+/).filter((line) => line.trim() !== '');
    const line = lines.find((candidate) => CAUSE_LINE.test(candidate)) ?? lines.at(-1);
    return line === undefined || this.#wasKilled ? '' : `: ${line.replace(/\p{Cc}/gu, ' ').slice(0, 300)}`;
  }

  async kill(): Promise<void> {
    if (this.#child.pid !== undefined && this.#child.kill('SIGKILL')) this.#wasKilled = true;
    await this.exited;
  }

  /** Times a phase. A failure is reported as the VMM's, with its last message if it died. */
  async timed<T>(phase: Phase, work: () => Promise<T>): Promise<T> {
    const startedMs = performance.now();
    try {
      const result = await work();
      this.phaseMs[phase] = performance.now() - startedMs;
      return result;
    } catch (error) {
      const known = toSnapyardError(error);
      if (known.kind !== 'unexpected' && !this.#hasExited) throw known;
      const exit = await Promise.race([this.exited, delay(EXIT_AFTER_FAILURE_MS)]);
      const message = `${this.name} failed to ${phase}: ${errorMessage(error)}${exit ? ` (${exit.description})` : ''}`;
      throw unavailable('vmm-failed', message, 'Run snapyard doctor, or try again with --log-level debug.', error);
    }
  }

  /** A phase that leaves nothing of use when it fails or is interrupted, so the process is killed then. */
  async starting<T>(phase: Phase, signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
    const kill = (): void => void this.kill();
    signal?.addEventListener('abort', kill);
    try {
      signal?.throwIfAborted();
      return await this.timed(phase, work);
    } catch (error) {
      await this.kill();
      signal?.throwIfAborted();
      throw this.#spawnFailure?.kind === 'unavailable' ? this.#spawnFailure : error;
    } finally {
      signal?.removeEventListener('abort', kill);
    }
  }

  /** What callers of a driver see of it. */
  handle(): Vmm {
    return {
      pid: this.pid,
      exited: this.exited,
      phaseMs: this.phaseMs,
      output: () => this.#output.text,
      limitConsole: (bytesPerSecond) => this.#output.limit(bytesPerSecond),
      kill: () => this.kill(),
      [Symbol.asyncDispose]: () => this.kill(),
    };
  }
}
