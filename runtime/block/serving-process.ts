import { type ChildProcess, fork } from 'node:child_process';
import { Caller, type SnapyardError, unavailable } from '../../core/index.js';
import { weighSession } from '../system/scheduling.js';
import { POOL_THREADS } from './local-file.js';
import type { BlockEvent, BlockService } from './service.js';

/** The number that the first of a program's descriptors has in its process. */
export const FIRST_INHERITED_FD = 4;

export interface ServingProgram {
  /** It calls `serveBlocks`. */
  path: string;
  /** They stay open here, and so outlive each process. */
  descriptors: number[];
}

/** One process that serves files. Once it has gone, every call fails with `mount-ended`. */
export class ServingProcess extends Caller<BlockService> {
  /** Its status or signal, or why it never ran. */
  readonly exited: Promise<unknown>;
  hasExited = false;
  onExit: ((status: unknown) => void) | undefined;
  readonly #child: ChildProcess;

  constructor({ path, descriptors }: ServingProgram, onEvent: (event: BlockEvent) => void) {
    const child = fork(path, {
      // In a session of its own, so that a terminal's Ctrl-C and Ctrl-Z reach only the owner.
      detached: true,
      env: { ...process.env, UV_THREADPOOL_SIZE: String(POOL_THREADS) },
      execArgv: [],
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc', ...descriptors],
    });
    super(child);
    weighSession(child.pid);
    this.#child = child;
    child.on(
      'message',
      (message: BlockEvent | object) => typeof message === 'string' && !this.hasExited && onEvent(message),
    );
    this.exited = new Promise((resolve) => {
      const onEnd = (status: unknown): void => {
        if (this.hasExited) return;
        this.hasExited = true;
        this.onExit?.(status);
        this.end(mountEnded(`The process that served guests' pages has ended (${status}).`));
        resolve(status);
      };
      child.on('error', onEnd).on('exit', (code, signal) => onEnd(signal ?? code));
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /** It takes its files away, and exits. */
  stop(): void {
    if (this.#child.connected) this.#child.disconnect();
  }

  /** It leaves its files for the next. */
  kill(): void {
    this.#child.kill('SIGKILL');
  }
}

export function mountEnded(message: string): SnapyardError {
  return unavailable('mount-ended', message, 'Start again.');
}
