import { setTimeout as delay } from 'node:timers/promises';
import { abortable, errorMessage, forEachConcurrent, log } from '../../core/index.js';
import { pause } from './pause.js';
import type { NodeContext, Sandbox } from './sandbox.js';

const CONCURRENT_PAUSES = 4;
const CONCURRENT_RELEASES = 16;
/** A guest that hangs, or waits for the store, keeps the others from their turn only so long. */
const TURN_MS = 5000;

/** Gives the failures. A sandbox whose pause fails runs on. */
async function pauseAll({ capacity, sandboxes }: NodeContext): Promise<unknown[]> {
  capacity.isDraining = true;
  const failures: unknown[] = [];
  const pauses: Array<Promise<unknown>> = [];
  await forEachConcurrent([...sandboxes.values()], CONCURRENT_PAUSES, async (sandbox) => {
    const paused = sandbox
      .enqueue(async () => sandbox.machine && pause(sandbox))
      .catch((error: unknown) => sandbox.machine && !sandbox.ending && failures.push(error));
    pauses.push(paused);
    await Promise.race([paused, delay(TURN_MS, undefined, { ref: false })]);
  });
  await Promise.all(pauses);
  return failures;
}

async function publishAll({ commits, sandboxes }: NodeContext): Promise<void> {
  await commits.idle();
  await Promise.all([...sandboxes.values()].map(({ writer }) => writer.catchUp()));
}

/** It waits out an outage. A sandbox that fails otherwise stays on this node, and does not hold up the others. */
export async function drain(node: NodeContext): Promise<void> {
  const failures = [...(await pauseAll(node)), ...(await node.commits.outcomes())];
  await forEachConcurrent([...node.sandboxes.values()], CONCURRENT_RELEASES, async (sandbox) => {
    await release(sandbox).catch((error: unknown) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

async function release(sandbox: Sandbox): Promise<void> {
  await sandbox.writer.outcome();
  // One whose pause failed may have been paused since, and its capture is on this node only.
  if (sandbox.machine || !sandbox.writer.isOwned || sandbox.checkpoint.captureId !== undefined) return;
  sandbox.ending ??= 'release';
  sandbox.change();
  await sandbox.writer.outcome();
  await sandbox.idle();
}

/** A pause is always waited for, since it is local. Commits are waited for only so long. */
export async function stop(node: NodeContext, waitMs: number, stopping: AbortController): Promise<void> {
  const sandboxes = (): Sandbox[] => [...node.sandboxes.values()];
  // A start may be waiting out an outage, and has nothing to lose.
  for (const sandbox of sandboxes()) sandbox.cancelStart();
  for (const error of await pauseAll(node)) log.error(`A sandbox could not be paused: ${errorMessage(error)}`);
  await abortable(publishAll(node), AbortSignal.timeout(waitMs)).catch(() => {
    log.warn(`${node.commits.pending} commits are left for the next start.`);
  });
  stopping.abort();
  await node.commits.idle();
  await Promise.all(sandboxes().map((sandbox) => sandbox.idle().then(() => sandbox.detach())));
}
