// What must hold when the soak is over. Each function gives rows of the final table.
import { readdirSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { ListedSandbox } from '../../client/index.js';
import { collect, errorCode, formatSize } from '../../core/index.js';
import { PREFIXES } from '../../repository/index.js';
import { ip } from '../../test/runtime/own-host.js';
import { mountsUnder } from '../../test/runtime/test-template.js';
import { median } from '../measure.js';
import { descendantsOf, heldDescriptorsOf, mountProcessesOf, residentMiB, vmmsOf } from '../processes.js';
import type { Rig } from './rig.js';

const MAX_MEMORY_GROWTH = 1.1;
/** Until then, bounded caches in memory are still filling. */
const LEAST_JUDGED_MS = 590_000;
const SAMPLE_INTERVAL_MS = 1000;
/** Connections that are kept alive must have time to close. */
const SETTLE_MS = 90_000;
/** A killed process's lease lasts 5 minutes. */
const EXPIRY_MS = 420_000;
const LOOK_INTERVAL_MS = 5000;
const MAX_LISTED = 5;
/** What a repository with no names keeps. Its cells are tombstones, or prune would have kept their snapshots. */
const KEPT_KEYS = /^(config$|reserve$|round\.cell(\/|$)|refs\/|nodes\/|sandboxes\/|\.oss\/probe)/;
/** What a home keeps when nothing runs. */
const KEPT_FILES =
  /^(api-key$|keys\/|kernels\/|cache\/data-|state\/(filler$|programs\/|s3-probes\/|upkeep\/\w+\.[\w-]+$|node\/\w+\/(id|owned\.complete)$))(?!.*\.tmp$)/;

export interface Finding {
  check: string;
  found: string;
  /** Undefined when the run was too short to tell. */
  isGood: boolean | undefined;
}

export function noneOf(check: string, leaks: readonly string[]): Finding {
  const found = leaks.length === 0 ? 'none' : `${leaks.length}: ${leaks.slice(0, MAX_LISTED).join(', ')}`;
  return { check, found, isGood: leaks.length === 0 };
}

/** Looks again until all is good, or the time is up. */
async function eventually(waitMs: number, look: () => Promise<Finding[]> | Finding[]): Promise<Finding[]> {
  for (const endMs = Date.now() + waitMs; ; await delay(LOOK_INTERVAL_MS)) {
    const findings = await look();
    if (findings.every(({ isGood }) => isGood) || Date.now() > endMs) return findings;
  }
}

function steadyProcesses({ steady }: Rig): Array<[name: string, findPid: () => number]> {
  return [
    ['daemon', () => steady.pid],
    ['mount', () => mountProcessesOf(steady.pid)[0]?.pid ?? 0],
  ];
}

export function watchMemory(rig: Rig, signal: AbortSignal): Promise<Finding[]> {
  return Promise.all(
    steadyProcesses(rig).map(async ([name, findPid]) => {
      const samples: number[] = [];
      const startedMs = Date.now();
      while (await delay(SAMPLE_INTERVAL_MS, true, { signal }).catch(() => false))
        samples.push(residentMiB(findPid()) || 0);
      rig.journal.note(`memory of the ${name}: ${samples.map(Math.round).join(' ')}`);
      const third = (index: number): number =>
        Math.round(median(samples.slice((index * samples.length) / 3, ((index + 1) * samples.length) / 3)));
      const isJudged = Date.now() - startedMs >= LEAST_JUDGED_MS;
      const found = `${third(0)}, ${third(1)}, ${third(2)} MiB`;
      const isGood = isJudged ? third(2) <= third(1) * MAX_MEMORY_GROWTH : undefined;
      return { check: `Memory of the steady ${name}, by thirds`, found, isGood };
    }),
  );
}

/** Call it while the nodes are idle, and its result when they are idle again. */
export async function watchIdleNodes(rig: Rig): Promise<() => Promise<Finding[]>> {
  const listAll = (): Promise<ListedSandbox[][]> =>
    Promise.all(rig.nodes.map(async (node) => collect((await node.client()).list())));
  // Both counts must find the warm pool refilled, and the connection that a list leaves open.
  await delay(LOOK_INTERVAL_MS);
  await listAll();
  const before = steadyProcesses(rig).map(([name, findPid]) => ({
    name,
    findPid,
    count: heldDescriptorsOf(findPid()).length,
  }));
  const look = async (): Promise<Finding[]> => {
    const listed = await listAll();
    // Each node keeps one VMM in its warm pool.
    const vmms = rig.nodes.flatMap(({ pid }) => vmmsOf(pid).slice(1));
    const uppers = rig.nodes.flatMap(({ home }) =>
      filesIn(home).filter((path) => /\/(machine-\d+|captures|notes)\//.test(path)),
    );
    return [
      noneOf(
        'Sandboxes left',
        listed.flat().map(({ sandboxID }) => sandboxID),
      ),
      noneOf('VMMs and guest files of idle nodes', [...vmms.map(({ pid }) => `VMM ${pid}`), ...uppers]),
      ...before.map(({ name, findPid, count }) => {
        const held = heldDescriptorsOf(findPid());
        const now = held.length;
        if (now > count) rig.journal.note(`descriptors of the ${name}: ${held.join(' ')}`);
        return { check: `Descriptors of the steady ${name}`, found: `${count}, then ${now}`, isGood: now <= count };
      }),
    ];
  };
  return () => eventually(SETTLE_MS, look);
}

export async function checkRepository({ cli }: Rig): Promise<Finding> {
  const { status, stdout, stderr } = await cli.run('check', '--read-data');
  return { check: '`check --read-data`', found: (stdout + stderr).trim().replaceAll('\n', ' '), isGood: status === 0 };
}

/** The daemons still run, so a lease that one of them has leaked is renewed, and never goes. */
export function emptyRepository({ cli, store }: Rig): Promise<Finding[]> {
  return eventually(EXPIRY_MS, async () => {
    await cli.ok('prune', '--grace', '0s');
    const objects = await store.objects();
    const keys = objects.map(({ key }) => key);
    const leftOver = noneOf(
      'Objects left, but for the config and tombstones',
      keys.filter((key) => !KEPT_KEYS.test(key)),
    );
    const size = formatSize(objects.reduce((sum, { size }) => sum + size, 0));
    return [
      noneOf(
        'Leases left',
        keys.filter((key) => key.startsWith(PREFIXES.leases)),
      ),
      { ...leftOver, found: `${leftOver.found}; ${size} in all` },
    ];
  });
}

/** It stays out of mounts, and of what is removed while it looks. */
function filesIn(folder: string): string[] {
  if (folder.endsWith('/mount')) return [folder];
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) =>
      entry.isDirectory() ? filesIn(join(folder, entry.name)) : join(folder, entry.name),
    );
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return [];
    throw error;
  }
}

/** For when the daemons have stopped. A namespace that lived on would keep its link to this one. */
export function findLeftovers({ folder, nodes }: Rig, earlierPids: readonly number[]): Promise<Finding[]> {
  const homes = [...nodes.map(({ home }) => home), join(folder, 'commands')];
  return eventually(SETTLE_MS, () => [
    noneOf(
      'Processes left',
      descendantsOf(process.pid)
        .filter(({ pid }) => !earlierPids.includes(pid))
        .map(({ pid, command }) => `${pid} ${command.slice(0, 80)}`),
    ),
    noneOf(
      'Mounts left',
      mountsUnder(folder).filter((line) => !line.startsWith('/dev/loop')),
    ),
    noneOf('Network namespaces left', ip('link show type veth').match(/(?<=^\d+: )[^:]+/gm) ?? []),
    noneOf(
      'Files left in the homes',
      homes.flatMap((home) => filesIn(home).filter((path) => !KEPT_FILES.test(relative(home, path)))),
    ),
  ]);
}
