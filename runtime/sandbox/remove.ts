import { setTimeout as delay } from 'node:timers/promises';
import { unavailable } from '../../core/index.js';
import type { Sandbox } from './sandbox.js';

const REMOVAL_WAIT_MS = 2000;
const SHARED_WAIT_MS = 10_000;

/**
 * A sandbox that only this node can run is gone at once, even in an outage. Its record follows.
 * One at rest needs the store: another node may be running it by now, and its removal here would then be a lie.
 */
export async function remove(sandbox: Sandbox): Promise<void> {
  if (sandbox.ending === 'remove') return;
  const { writer } = sandbox;
  const isShared = writer.mayBeTaken;
  sandbox.isRemovalInDoubt = isShared;
  await discard(sandbox, !isShared);
  try {
    const isWritten = writer.write().then(() => true);
    if (await Promise.race([isWritten, delay(isShared ? SHARED_WAIT_MS : REMOVAL_WAIT_MS, false, { ref: false })]))
      return;
    const message = `The store has not answered for ${SHARED_WAIT_MS / 1000} s, and another node may have taken ${sandbox.id}.`;
    throw unavailable(
      'store-unavailable',
      message,
      'The removal may yet take effect. Try again when the store is back.',
    );
  } catch (error) {
    // The write is repeated in the background, and reports its own failures.
    if (!isShared) return;
    sandbox.ending = undefined;
    if (!writer.isClosed) {
      sandbox.change();
      void sandbox.publish();
    }
    throw error;
  } finally {
    sandbox.isRemovalInDoubt = false;
  }
}

export async function discard(sandbox: Sandbox, isFinal = true): Promise<void> {
  sandbox.ending = 'remove';
  await sandbox.detach();
  sandbox.change();
  if (!isFinal) return;
  if (sandbox.state !== 'gone') sandbox.enter('gone');
  void sandbox.publish();
}
