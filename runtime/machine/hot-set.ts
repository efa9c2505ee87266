import type { WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { CommandNotStarted } from '../agent/index.js';
import type { Host } from './host.js';
import type { Machine } from './machine.js';
import type { ServedSnapshot } from './served-snapshot.js';

/** What nearly every command touches: the agent's spawning, the dynamic loader, the C library and the shell. */
const TRIVIAL_COMMANDS = [['true'], ['/bin/sh', '-c', 'echo']];

/** Stores what `start` and a first command read of a snapshot as its hot set. */
export async function recordHotSet(
  host: Host,
  record: SnapshotRecord,
  start: (snapshot: ServedSnapshot) => Promise<Machine | undefined>,
  work: WorkOptions,
): Promise<void> {
  work.onProgress?.({ phase: 'Recording the hot set', done: 0 });
  await using snapshot = await host.snapshots.serveToRecord(record);
  {
    await using machine = await start(snapshot);
    await machine?.explainingDeath(() => runTrivialCommands(machine, work.signal));
  }
  await host.store.storeHotSet(record, await snapshot.touches(), work);
}

export async function runTrivialCommands(machine: Machine, signal: AbortSignal | undefined): Promise<void> {
  for (const argv of TRIVIAL_COMMANDS) {
    try {
      await machine.run({ argv, timeoutMs: 10_000 }, signal);
    } catch (error) {
      // An image need not have either.
      if (!(error instanceof CommandNotStarted)) throw error;
    }
  }
}
