import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MiB } from '../../core/index.js';
import { commandLine, PROGRAM } from '../support/cli.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

test.runIf(hasPrograms('prlimit'))('a command that runs out of descriptors says so, and harms nothing', async () => {
  const home = scratchDir();
  const { env, ok } = commandLine(home);
  const disk = (seed: number) => {
    writeFileSync(join(home, 'disk'), seededBytes(seed, MiB));
    return join(home, 'disk');
  };
  await ok('import', '--name', 'kept', '--disk-file', disk(0));
  const limited = (limit: number, ...args: string[]) =>
    spawnSync('prlimit', [`--nofile=${limit}`, process.execPath, PROGRAM, ...args], {
      env,
      encoding: 'utf8',
      timeout: 60_000,
    });
  let least = 18;
  while (limited(least, '--version').status !== 0) least++;

  const refusals = [1, 2, 3, 5, 9].flatMap((spare) =>
    [
      ['import', '--name', `with-${spare}`, '--disk-file', disk(spare)],
      ['check', '--read-data', '--repair'],
      ['prune', '--grace', '0s'],
    ]
      .map((command) => limited(least + spare, ...command))
      .filter(({ status }) => status !== 0),
  );
  expect(refusals.length).toBeGreaterThan(0);
  for (const { status, stderr } of refusals) {
    expect({ status, stderr }).toEqual({ status: 6, stderr: expect.stringContaining('No more files can be opened') });
  }
  await ok('check', '--read-data');
  expect((await ok('cat', 'kept', 'disk')).bytes.equals(seededBytes(0, MiB))).toBe(true);
});
