import { closeSync } from 'node:fs';
import { systemCall } from '../../core/index.js';
import { fcntl } from '../system/fcntl.js';

const [F_SETFL, F_SETOWN, F_SETSIG] = [4, 8, 10];
const [O_ASYNC, O_CLOEXEC] = [0o20000, 0o2000000];
const SIGKILL = 9;

const pipe = systemCall<[fds: Int32Array, flags: number]>('int pipe2(void *, int)');

/**
 * A pipe that makes the kernel kill a child when this process ends, however it ends. Unlike
 * PR_SET_PDEATHSIG it survives the jailer's change of user.
 */
export class KillPipe {
  /** The child keeps this open as its stdin. Nothing is ever written to it. */
  readonly childEnd: number;
  readonly #ownEnd: number;

  constructor() {
    const fds = new Int32Array(2);
    pipe(fds, O_CLOEXEC);
    [this.childEnd = -1, this.#ownEnd = -1] = fds;
  }

  tieTo(pid: number): void {
    fcntl(this.childEnd, F_SETOWN, pid);
    fcntl(this.childEnd, F_SETSIG, SIGKILL);
    fcntl(this.childEnd, F_SETFL, O_ASYNC);
  }

  close(): void {
    closeSync(this.childEnd);
    closeSync(this.#ownEnd);
  }
}
