import { availableParallelism } from 'node:os';
import { badInput, logFailure, Turns, toSnapyardError } from '../../core/index.js';
import { SandboxCell } from '../../repository/index.js';
import { dataOfChild } from './new-sandbox.js';
import { capture, commitInBackground } from './pause.js';
import { Sandbox } from './sandbox.js';
import { startNew } from './start.js';
import { type ForkResult, MAX_FORK_COUNT } from './types.js';

/** More guests than the cores can run would only make each other miss their time limits. */
const STARTS_AT_ONCE = Math.max(16, 2 * availableParallelism());

export function checkForkCount(count: number): void {
  if (Number.isInteger(count) && count >= 1 && count <= MAX_FORK_COUNT) return;
  throw badInput('bad-fork-count', `A fork cannot make ${count} children.`, `Ask for 1 to ${MAX_FORK_COUNT}.`);
}

/** One capture serves every child. They start, and fail, one by one. */
export async function fork(parent: Sandbox, count: number, ttlMs: number, signal?: AbortSignal): Promise<ForkResult[]> {
  const { node } = parent;
  const sinceMs = performance.now();
  const { starts } = await parent.enqueue(async () => {
    parent.refuseIfLost();
    node.capacity.checkRoom(parent.data.memoryBytes);
    node.permits.prepare(parent.machine?.dependencies ?? []).catch(logFailure('A fork was not prepared', 'debug'));
    const taken = parent.machine ? await capture(parent, {}) : undefined;
    if (taken) parent.change();
    else if (parent.writer.mayBeTaken) await parent.writeRecord();
    const checkpoint = taken ?? (await parent.checkpoint.serve(parent.signal));

    const turns = new Turns(STARTS_AT_ONCE);
    const starts = Promise.all(
      Array.from({ length: count }, async (): Promise<ForkResult> => {
        const child = new Sandbox(
          SandboxCell.unused(node.repository, node.permits),
          node,
          dataOfChild(parent.id, parent.data, ttlMs),
          { checkpoint },
        );
        try {
          await child.enqueue(() => startNew(child, { memory: true, sinceMs, signal, turns }));
          return { sandbox: child.info };
        } catch (error) {
          return { error: toSnapyardError(error) };
        }
      }),
    );
    // The children need the cores more than the commit does.
    if (taken) commitInBackground(node, taken, { after: starts });
    return { starts };
  });
  return starts;
}
