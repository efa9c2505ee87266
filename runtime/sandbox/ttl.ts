import { errorMessage, log } from '../../core/index.js';
import { isVisible } from './ownership.js';
import { pause, pauseWithMemory } from './pause.js';
import { remove } from './remove.js';
import type { Sandbox } from './sandbox.js';

const TTL_RETRY_MS = 10_000;

export function setTtl(sandbox: Sandbox, ttlMs: number): void {
  sandbox.requireMachine();
  sandbox.change({ endMs: Date.now() + ttlMs });
  void sandbox.publish();
}

export async function endTtl(sandbox: Sandbox): Promise<void> {
  const hasEnded = (): boolean => Date.now() >= (sandbox.deadlineMs ?? Number.POSITIVE_INFINITY);
  if (!hasEnded()) return sandbox.armTtl();
  const { onTimeout } = sandbox.data;
  try {
    await sandbox.enqueue(async () => {
      if (!hasEnded()) sandbox.armTtl();
      else if (!sandbox.machine) await removeExpired(sandbox);
      else if (onTimeout === 'remove') await remove(sandbox);
      else if (onTimeout === 'pause') await pause(sandbox);
      // A guest can keep its disk from closing, with a swap file for one. That must not buy it more time.
      else await pause(sandbox, false).catch((error: unknown) => pauseWithMemory(sandbox, error));
    });
  } catch (error) {
    if (sandbox.machine) log.warn(`Sandbox ${sandbox.id} runs on past its TTL: ${errorMessage(error)}`);
    sandbox.armTtl(TTL_RETRY_MS);
  }
}

/** Only its owner does that, and not while it hands it over or a call uses it. */
function removeExpired(sandbox: Sandbox): Promise<void> {
  if (!isVisible(sandbox) || sandbox.node.capacity.isDraining || sandbox.callers > 0)
    return Promise.resolve(sandbox.armTtl(TTL_RETRY_MS));
  log.info(`Sandbox ${sandbox.id} is removed, since it has been paused for as long as it may be.`);
  return remove(sandbox);
}
