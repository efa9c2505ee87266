// Starts a sandbox's VM beside the write of its record.
import { setTimeout as delay } from 'node:timers/promises';
import { Cleanup, isKind, limitsOn, type Turns } from '../../core/index.js';
import { checkCompatible } from '../drivers/identity.js';
import { planBoot, startDisk } from '../machine/boot.js';
import { restoreNeeds } from '../machine/facts.js';
import type { Machine } from '../machine/machine.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import type { Sandbox } from './sandbox.js';

/** A resume that could do without the store waits so long to learn whether it has to. */
const STORE_WAIT_MS = 2000;

/**
 * What the write of the record holds back. `reply`: nobody knows of a new sandbox yet, so its guest may run.
 * `cpus`: of all the nodes that may take a published pause, only the one whose write wins may run it.
 * `nothing`: no other node can take it, and its record pins all that it needs.
 */
export type HeldBack = 'reply' | 'cpus' | 'nothing';

type Start = (signal: AbortSignal, mayRun?: Promise<void>) => Promise<Machine>;

/** The variables that tell a guest's programs where they run. */
export function markersOf(sandboxId: string): Record<string, string> {
  return { E2B_SANDBOX: 'true', E2B_SANDBOX_ID: sandboxId };
}

/** False means a start of its disk alone. It refuses memory that this node cannot restore. */
export async function canRestore(
  { node, data }: Sandbox,
  snapshot: ServedSnapshot,
  wantsMemory = true,
): Promise<boolean> {
  if (!wantsMemory || !snapshot.has('memory')) return false;
  const { identity, size } = restoreNeeds(snapshot.details);
  // A sandbox that was booted at a size of its own has gone back to its template.
  if (size.cpus !== data.cpus || size.memoryBytes !== data.memoryBytes) return false;
  checkCompatible(identity, (await node.host.driver(identity)).identity);
  return true;
}

export async function launch(
  sandbox: Sandbox,
  { snapshot, restores, turns }: { snapshot: ServedSnapshot; restores: boolean; turns?: Turns | undefined },
  heldBack: HeldBack,
  signal: AbortSignal,
): Promise<Machine> {
  const { host } = sandbox.node;
  const { network, env, cpus, memoryBytes } = sandbox.data;
  const limits = limitsOn(host.settings, sandbox.data.limits);
  const options = { network, env, limits, hostname: sandbox.id, markers: markersOf(sandbox.id) };
  const inTurn =
    (start: Start): Start =>
    (signal, mayRun) =>
      turns ? turns.take(() => start(signal, mayRun)) : start(signal, mayRun);
  if (restores) {
    const restore: Start = (signal, mayRun) => host.restore(snapshot, { ...options, mayRun }, { signal });
    return besideWrite(sandbox, heldBack, signal, inTurn(restore));
  }

  const boot = { ...options, cpus, memoryBytes, disk: { snapshot } };
  // A blank has to be pinned, and a kernel that boots does not.
  if (heldBack === 'nothing' && !(await storeAnswers(sandbox))) return startDisk(host, boot, undefined, { signal });
  return host.blanks.use(planBoot(host, boot), { signal }, async (record) => {
    await using blank = record && (await host.snapshots.serve(record));
    sandbox.blank = record;
    const start: Start = (signal, mayRun) => startDisk(host, { ...boot, mayRun }, blank, { signal });
    return await besideWrite(sandbox, heldBack === 'nothing' ? 'cpus' : heldBack, signal, inTurn(start)).catch(
      (error: unknown) => {
        sandbox.blank = undefined;
        throw error;
      },
    );
  });
}

function storeAnswers(sandbox: Sandbox): Promise<boolean> {
  const hasWritten = sandbox.writeRecord().then(
    () => true,
    () => false,
  );
  return Promise.race([hasWritten, delay(STORE_WAIT_MS, false, { ref: false })]);
}

async function besideWrite(sandbox: Sandbox, heldBack: HeldBack, outer: AbortSignal, start: Start): Promise<Machine> {
  if (heldBack === 'nothing') return start(outer);
  const failed = new AbortController();
  const signal = AbortSignal.any([outer, failed.signal]);
  const writing = sandbox.writeRecord();
  const recorded = writing.catch((error: unknown) => failed.abort(error));
  await using undo = new Cleanup();
  try {
    const machine = undo.use(await start(signal, heldBack === 'cpus' ? writing : undefined));
    await recorded;
    signal.throwIfAborted();
    undo.move();
    return machine;
  } catch (error) {
    // Until the record pins it, prune may take the snapshot. The write then says so, and that is no damage.
    if (isKind(error, 'damaged')) await recorded;
    throw failed.signal.reason ?? error;
  }
}
