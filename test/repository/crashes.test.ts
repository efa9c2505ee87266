import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { MiB, parseRefName } from '../../core/index.js';
import { check, PosixBackend, Repository, resolveSnapshot } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository, pagesOf, partBytes } from '../support/histories.js';
import { hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const NAME = parseRefName('a');

test('a writer that dies after any number of requests leaves the old snapshot or the new one', async () => {
  const { backend } = folderRepository();
  const outcomes = new Set<string>();
  for (let allowed = 0, isDone = false; !isDone; allowed++) {
    const [old, next] = [pagesOf([1, 2]), pagesOf([1, 100 + allowed])];
    const parent = await commitDisk(new Repository(backend), 'a', old);
    let left = allowed;
    const pending: Array<Promise<unknown>> = [];
    const dying = new Proxy(backend, {
      get(target, member) {
        if (typeof target[member] !== 'function') return target[member];
        return (...args: unknown[]) => {
          if (left-- <= 0) return Promise.reject(new Error('dead'));
          pending.push(target[member](...args));
          return pending.at(-1);
        };
      },
    });
    isDone = await commitDisk(new Repository(dying), 'a', next, { parent }).then(
      () => true,
      () => false,
    );
    await Promise.allSettled(pending);

    const survivor = new Repository(backend);
    const bytes = await partBytes(survivor, await resolveSnapshot(survivor, NAME));
    outcomes.add(bytes.equals(next) ? 'new' : bytes.equals(old) && !isDone ? 'old' : 'wrong');
  }
  expect(outcomes).toEqual(new Set(['old', 'new']));
  expect((await check(new Repository(backend), { readShare: 1 })).objects).toEqual([]);
});

test('SIGKILL during an import leaves a repository that passes check', async () => {
  const home = scratchDir();
  const { start, ok } = commandLine(home);
  const [file, repository] = [join(home, 'disk'), new Repository(new PosixBackend(join(home, 'repository')))];
  const importing = (seed: number) => {
    writeFileSync(file, seededBytes(seed, 6 * MiB));
    return ['import', '--name', 'a', '--disk-file', file];
  };
  await ok(...importing(0));
  // Each kill waits for one more kind of object to appear, so they spread over the commit on any machine.
  for (const [index, folder] of [
    'commits/markers',
    '.staging',
    'packs',
    'maps',
    'snapshots',
    'commits/outcomes',
    'index',
  ].entries()) {
    const entries = () => readdirSync(join(home, 'repository', folder), { recursive: true }).length;
    const countNow = () => {
      try {
        return entries();
      } catch {
        return 0;
      }
    };
    const before = countNow();
    const child = start(...importing(index + 1));
    const closed = once(child, 'close');
    while (child.exitCode === null && countNow() <= before) await sleep(1);
    child.kill('SIGKILL');
    await closed;
    const bytes = await partBytes(repository, await resolveSnapshot(repository, NAME));
    expect(Array.from({ length: index + 2 }).some((_, seed) => bytes.equals(seededBytes(seed, 6 * MiB)))).toBe(true);
  }
  await ok('check', '--read-data');
});

describe.runIf(hasRoot())('on a full disk', () => {
  function smallDisk() {
    const folder = scratchDir();
    execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=8m', 'tmpfs', folder], { timeout: 10_000 });
    onTestFinished(() => void execFileSync('umount', [folder], { timeout: 10_000 }));
    return folder;
  }

  test('import and export say so and leave nothing, and prune still frees space', async () => {
    const [home, disk] = [scratchDir(), smallDisk()];
    const { run, ok, json } = commandLine(home, { SNAPYARD_REPO: join(disk, 'repository') });
    const file = (seed: number, size: number) => {
      writeFileSync(join(home, `${seed}`), seededBytes(seed, size));
      return join(home, `${seed}`);
    };
    await ok('import', '--name', 'kept', '--disk-file', file(1, 3 * MiB));
    await ok('import', '--name', 'old', '--disk-file', file(2, 3 * MiB));
    const refusal = { status: 6, stderr: expect.stringContaining('No space is left') };
    expect(await run('import', '--name', 'big', '--disk-file', file(3, 5 * MiB))).toMatchObject(refusal);
    expect(await run('export', 'kept', '--disk-file', join(disk, 'out'))).toMatchObject(refusal);
    expect([readdirSync(disk), readdirSync(join(disk, 'repository/.staging'))]).toEqual([['repository'], []]);

    expect(() => writeFileSync(join(disk, 'filler'), Buffer.alloc(8 * MiB))).toThrow('ENOSPC');
    await ok('rm', 'old');
    expect(() => writeFileSync(join(disk, 'more'), Buffer.alloc(8 * MiB))).toThrow('ENOSPC');
    expect((await json('prune', '--grace', '0s')).reclaimedBytes).toBeGreaterThan(3 * MiB);
    await ok('check', '--read-data');
    expect((await ok('cat', 'kept', 'disk')).bytes.equals(readFileSync(join(home, '1')))).toBe(true);
  });
});
