import { setTimeout as delay } from 'node:timers/promises';
import type { Sandbox } from './sandbox.js';

const REMOVAL_WAIT_MS = 2000;

/** A sandbox that only this node can run is gone at once, even in an outage. Its record follows. */
export async function remove(sandbox: Sandbox): Promise<void> {
  if (sandbox.ending === 'remove') return;
  const { writer } = sandbox;
  const isShared = writer.mayBeTaken;
  await discard(sandbox, !isShared);
  try {
    await (isShared
      ? writer.write()
      : Promise.race([writer.write(), delay(REMOVAL_WAIT_MS, undefined, { ref: false })]));
  } catch (error) {
    if (!isShared) return;
    if (!writer.isClosed) {
      sandbox.ending = undefined;
      sandbox.change();
      void sandbox.publish();
    }
    throw error;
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
