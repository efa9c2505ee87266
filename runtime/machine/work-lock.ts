import { mkdir, rm, stat, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { blake3Hex, ignoring, logFailure, makeFolder, type Settings, type WorkOptions } from '../../core/index.js';
import { lockFolder } from './folder-lock.js';

const POLL_MS = 50;
const SIGN_OF_LIFE_MS = 5000;
/** A holder that is silent for so long may have been stopped, and is waited for no longer. */
const MAX_SILENCE_MS = 60_000;

/** Disposing removes the folder. The kernel drops the lock when its holder dies, which is how one is known to be abandoned. */
export function claimFolder(dir: string): (AsyncDisposable & { dir: string }) | undefined {
  const unlock = lockFolder(dir);
  return unlock && { dir, [Symbol.asyncDispose]: () => rm(dir, { recursive: true, force: true }).finally(unlock) };
}

/** Waits until no other process on this node is doing `work`. Undefined when the one that is has stopped. */
export async function lockWork(
  work: string,
  { stateDir, signal, onProgress }: Pick<Settings, 'stateDir'> & WorkOptions,
): Promise<AsyncDisposable | undefined> {
  const dir = join(stateDir, 'staging', `lock-${blake3Hex(Buffer.from(work))}`);
  await makeFolder(dirname(dir), 0o700);
  for (; ; await sleep(POLL_MS, undefined, { signal })) {
    await ignoring(['EEXIST'], mkdir(dir));
    const claimed = claimFolder(dir);
    if (claimed) {
      const touch = (): Promise<void> =>
        utimes(dir, new Date(), new Date()).catch(logFailure('A lock could not be renewed', 'debug'));
      await touch();
      const timer = setInterval(touch, SIGN_OF_LIFE_MS).unref();
      return {
        [Symbol.asyncDispose](): PromiseLike<void> {
          clearInterval(timer);
          return claimed[Symbol.asyncDispose]();
        },
      };
    }
    const stats = await ignoring(['ENOENT'], stat(dir));
    if (stats && Date.now() - stats.mtimeMs > MAX_SILENCE_MS) return undefined;
    onProgress?.({ phase: 'Waiting for another build to do the same', done: 0 });
  }
}
