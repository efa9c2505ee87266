import { closeSync, openSync } from 'node:fs';
import { systemCall } from '../../core/index.js';

const CLONE_NEWNET = 0x4000_0000;
const THREAD_NAMESPACE = '/proc/thread-self/ns/net';

const unshare = systemCall<[flags: number]>('int unshare(int)');
const setns = systemCall<[fd: number, type: number]>('int setns(int, int)');

/** Moves this thread with `enter`, runs `action`, and moves back before anything else can run. */
function visit<T>(enter: () => void, action: () => T): T {
  const home = openSync(THREAD_NAMESPACE, 'r');
  try {
    enter();
    try {
      return action();
    } finally {
      setns(home, CLONE_NEWNET);
    }
  } finally {
    closeSync(home);
  }
}

/**
 * A network namespace without a name. Only this descriptor and the processes inside hold it, so the
 * kernel removes it, with its devices and rules, however its owner ends.
 */
export class Namespace {
  #fd: number | undefined = visit(
    () => unshare(CLONE_NEWNET),
    () => openSync(THREAD_NAMESPACE, 'r'),
  );

  get fd(): number {
    if (this.#fd === undefined) throw new Error('The network is closed.');
    return this.#fd;
  }

  /** `action` must be synchronous. The sockets that it opens and the processes that it spawns stay inside. */
  inside<T>(action: () => T): T {
    return visit(() => setns(this.fd, CLONE_NEWNET), action);
  }

  close(): void {
    closeSync(this.fd);
    this.#fd = undefined;
  }
}
