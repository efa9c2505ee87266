import { abortable, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { CommandNotStarted } from '../agent/index.js';
import type { Host } from './host.js';
import type { Machine } from './machine.js';
import type { ServedSnapshot } from './served-snapshot.js';

/** What nearly every command touches: the agent's spawning, the dynamic loader, the C library and the shell. */
const TRIVIAL_COMMANDS = [['true'], ['/bin/sh', '-c', 'echo']];

/** Stores what `use` reads of a snapshot as its hot set. */
export async function recordHotSet(
  host: Host,
  record: SnapshotRecord,
  use: (snapshot: ServedSnapshot) => Promise<void>,
  work: WorkOptions,
): Promise<void> {
  work.onProgress?.({ phase: 'Recording the hot set', done: 0 });
  await using snapshot = await host.snapshots.serveToRecord(record);
  await use(snapshot);
  await host.store.storeHotSet(record, await snapshot.touches(), work);
}

/** Runs a first command in a machine, and ends it. */
export async function tryMachine(starting: Promise<Machine>, signal: AbortSignal | undefined): Promise<void> {
  await using machine = await starting;
  await abortable(
    machine.explainingDeath(() => runTrivialCommands(machine, signal)),
    signal,
  );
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
