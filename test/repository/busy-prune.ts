// Real processes: writers that reuse just-removed data, a mounted reader, and prune in a loop, some killed.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Dice } from '../simulation/scheduler.js';
import { commandLine, PROGRAM } from '../support/cli.js';
import { pagesOf } from '../support/histories.js';
import { scratchDir } from '../support/scratch.js';

const TURNS = Number(process.env.BUSY_PRUNE_TURNS ?? 6);
export const BUSY_PRUNE_TIMEOUT_MS = 300_000 + TURNS * 30_000;

type Environment = Record<string, string>;
type CommandLine = ReturnType<typeof commandLine>;

export interface BusyPruneOptions {
  /** How one of the two writers, and one of the two collectors, reach the repository. */
  secondEnvironment?: Environment;
  /** How many times longer than usual a command takes, so that kills still fall within its work. */
  slowness?: number;
}

export async function busyPrune(
  environment: Environment,
  { secondEnvironment = environment, slowness = 1 }: BusyPruneOptions = {},
): Promise<void> {
  const home = scratchDir();
  const [one, two] = [commandLine(home, environment), commandLine(home, secondEnvironment)];
  const { env, ok, json } = one;
  const dice = new Dice('busy');
  const newDisk = (path: string) => {
    const first = dice.below(4) * 50;
    const disk = pagesOf(
      Array.from({ length: 200 }, (_, page) => (dice.chance(0.1) ? 1000 + dice.below(1e6) : 1 + first + page)),
    );
    writeFileSync(path, disk);
    return disk;
  };
  /** Gives the exit status, or null if the process was killed. */
  const runAtRisk = async (client: CommandLine, share: number, ...args: string[]) => {
    const child: ChildProcess = client.start(...args);
    let errors = '';
    child.stderr?.on('data', (chunk) => {
      errors += chunk;
    });
    const killer = dice.chance(share)
      ? setTimeout(() => child.kill('SIGKILL'), slowness * (250 + dice.below(500)))
      : undefined;
    const [status] = await once(child, 'close');
    clearTimeout(killer);
    expect([0, null], `${args[0]}: ${errors}`).toContain(status);
    return status;
  };

  const mounted = newDisk(join(home, 'mounted'));
  const { id } = await json('import', '--name', 'mounted', '--disk-file', join(home, 'mounted'));
  const mountPoint = join(home, 'mnt');
  mkdirSync(mountPoint);
  // It must outlast all the other commands.
  const timeout = BUSY_PRUNE_TIMEOUT_MS * slowness;
  const mount = spawn(process.execPath, [PROGRAM, 'mount', 'mounted', mountPoint], { env, timeout });
  const unmounted = once(mount, 'close');
  const acknowledged = new Map<string, Buffer>();
  try {
    while (!existsSync(join(mountPoint, 'disk')) && mount.exitCode === null) await sleep(50);
    await expect
      .poll(async () => (await json('inspect', id)).leases.length, { timeout: 60_000 * slowness })
      .toBeGreaterThan(0);
    await ok('rm', 'mounted');

    const write = async (client: CommandLine, writer: string) => {
      for (let turn = 0; turn < TURNS; turn++) {
        const [name, disk] = [`${writer}:${turn}`, newDisk(join(home, writer))];
        if ((await runAtRisk(client, 0.15, 'import', '--name', name, '--disk-file', join(home, writer))) !== 0)
          continue;
        if (turn % 3 === 2) acknowledged.set(name, disk);
        else await client.ok('rm', name);
      }
    };
    let isWriting = true;
    const pruneOnAndOn = async (client: CommandLine) => {
      while (isWriting) await runAtRisk(client, 0.4, 'prune', '--grace', '0s');
    };
    const writing = Promise.all([write(one, 'one'), write(two, 'two')]).finally(() => {
      isWriting = false;
    });
    await Promise.all([writing, pruneOnAndOn(one), pruneOnAndOn(two)]);
    await ok('prune', '--grace', '0s');
    expect((await readFile(join(mountPoint, 'disk'))).equals(mounted)).toBe(true);
  } finally {
    mount.kill('SIGTERM');
    await unmounted;
  }

  expect(acknowledged.size).toBeGreaterThan(0);
  expect((await json('prune', '--grace', '0s')).snapshots).toBeGreaterThan(0);
  expect((await json('check', '--read-data')).objects).toEqual([]);
  for (const [name, disk] of acknowledged) expect((await ok('cat', name, 'disk')).bytes.equals(disk), name).toBe(true);
}
