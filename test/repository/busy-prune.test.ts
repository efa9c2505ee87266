// Real processes: writers that reuse just-removed data, a mounted reader, and prune in a loop, some killed.
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { Dice } from '../simulation/scheduler.js';
import { commandLine } from '../support/cli.js';
import { pagesOf } from '../support/histories.js';
import { hasMinio, startMinio } from '../support/minio.js';
import { hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const TURNS = Number(process.env.BUSY_PRUNE_TURNS ?? 6);
const TIMEOUT_MS = 300_000 + TURNS * 30_000;

async function exercise(environment: Record<string, string>) {
  const home = scratchDir();
  const { start, ok, json } = commandLine(home, environment);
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
  const runAtRisk = async (share: number, ...args: string[]) => {
    const child: ChildProcess = start(...args);
    let errors = '';
    child.stderr?.on('data', (chunk) => {
      errors += chunk;
    });
    const killer = dice.chance(share) ? setTimeout(() => child.kill('SIGKILL'), 250 + dice.below(500)) : undefined;
    const [status] = await once(child, 'close');
    clearTimeout(killer);
    expect([0, null], `${args[0]}: ${errors}`).toContain(status);
    return status;
  };

  const mounted = newDisk(join(home, 'mounted'));
  const { id } = await json('import', '--name', 'mounted', '--disk-file', join(home, 'mounted'));
  const mountPoint = join(home, 'mnt');
  mkdirSync(mountPoint);
  const mount = start('mount', 'mounted', mountPoint);
  const unmounted = once(mount, 'close');
  const acknowledged = new Map<string, Buffer>();
  try {
    while (!existsSync(join(mountPoint, 'disk')) && mount.exitCode === null) await sleep(50);
    await expect.poll(async () => (await json('inspect', id)).leases.length, { timeout: 60_000 }).toBeGreaterThan(0);
    await ok('rm', 'mounted');

    const write = async (writer: string) => {
      for (let turn = 0; turn < TURNS; turn++) {
        const [name, disk] = [`${writer}:${turn}`, newDisk(join(home, writer))];
        if ((await runAtRisk(0.15, 'import', '--name', name, '--disk-file', join(home, writer))) !== 0) continue;
        if (turn % 3 === 2) acknowledged.set(name, disk);
        else await ok('rm', name);
      }
    };
    let isWriting = true;
    const pruneOnAndOn = async () => {
      while (isWriting) await runAtRisk(0.4, 'prune', '--grace', '0s');
    };
    const writing = Promise.all(['one', 'two'].map(write)).finally(() => {
      isWriting = false;
    });
    await Promise.all([writing, pruneOnAndOn(), pruneOnAndOn()]);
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

describe.runIf(hasRoot())('prune beside writers and a mounted reader loses nothing', { timeout: TIMEOUT_MS }, () => {
  test('in a folder', () => exercise({}));

  test.runIf(hasMinio())('on MinIO', async () => {
    await using server = await startMinio();
    await exercise({ ...server.environment(), SNAPYARD_REPO: server.newLocation() });
  });
});
