import { setTimeout as delay } from 'node:timers/promises';
import { type Descendant, descendantsOf, kill, mountProcessesOf, vmmsOf } from '../processes.js';
import type { Chance } from './chance.js';
import type { Node } from './node.js';
import type { Rig } from './rig.js';
import type { Upkeep } from './upkeep.js';

const MAX_GAP_MS = 30_000;
/** How long it waits for a process of the kind that is next. */
const SEARCH_MS = 10_000;

export const TARGETS = [
  'daemon',
  'mount',
  'steady mount',
  'committer',
  'VMM',
  'steady VMM',
  'build',
  "build's VMM or mount",
  'prune',
] as const;

/**
 * Sends SIGKILL to one process after another, each a descendant of this one, until `signal` aborts.
 * The steady node's mount process is spared after the first third, so that its memory can be judged.
 */
export async function killAtRandom(
  rig: Rig,
  upkeep: Upkeep,
  chance: Chance,
  runMs: number,
  signal: AbortSignal,
): Promise<void> {
  const { journal, steady, victim } = rig;
  const anyOf = (processes: Descendant[]): number | undefined => chance.pick(processes)?.pid;
  const noteOn = (id: string): void => void journal.kills.push({ victim: id, untilMs: Date.now(), isOfOneVm: true });
  const vmmOn = (node: Node): Target => ({ find: () => anyOf(vmmsOf(node.pid)), note: () => noteOn(node.id) });
  const partOfBuild = (pid = upkeep.running.get('build')): number | undefined =>
    pid && anyOf([...vmmsOf(pid), ...mountProcessesOf(pid)]);
  const targets: Record<(typeof TARGETS)[number], Target> = {
    daemon: { find: () => victim.pid || undefined, note: () => victim.doom() },
    // Another process takes over from each of these three, so they excuse no failure.
    mount: { find: () => anyOf(mountProcessesOf(victim.pid)), note: () => {} },
    'steady mount': { find: () => anyOf(mountProcessesOf(steady.pid)), note: () => {} },
    committer: {
      find: () => anyOf(descendantsOf(victim.pid).filter(({ command }) => command.includes('commit.process'))),
      note: () => {},
    },
    VMM: vmmOn(victim),
    'steady VMM': vmmOn(steady),
    build: { find: () => upkeep.running.get('build'), note: () => noteOn('build') },
    "build's VMM or mount": { find: () => partOfBuild(), note: () => noteOn('build') },
    prune: { find: () => upkeep.running.get('prune'), note: () => noteOn('prune') },
  };
  const wait = (ms: number): Promise<boolean> => delay(ms, true, { signal }).catch(() => false);

  const sparedFromMs = Date.now() + runMs / 3;
  for (const name of chance.deal(TARGETS)) {
    if (!(await wait(chance.below(MAX_GAP_MS)))) return;
    if (name === 'steady mount' && Date.now() > sparedFromMs) continue;
    for (const endMs = Date.now() + SEARCH_MS; Date.now() < endMs && (await wait(chance.below(1000))); ) {
      const pid = targets[name].find();
      if (pid === undefined || !kill(pid)) continue;
      targets[name].note();
      journal.count(`kill ${name}`, String(pid));
      break;
    }
  }
}

interface Target {
  find(): number | undefined;
  /** Tells the journal which failures may follow. */
  note(): void;
}
