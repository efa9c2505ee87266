import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { openSnapyard, SnapyardError } from '../index.js';
import { pagesOf } from './support/histories.js';
import { scratchDir } from './support/scratch.js';

test('imports, reads, names, checks and prunes', async () => {
  const home = scratchDir();
  const [diskFile, out, disk] = [join(home, 'disk'), join(home, 'out'), pagesOf([1, 0, 2])];
  writeFileSync(diskFile, disk);
  await using snapyard = await openSnapyard({ home });

  const { id } = await snapyard.import({ name: 'a:1', diskFile, labels: { team: 'x' } });
  expect(await snapyard.tag(id, 'a:2')).toEqual({ id, name: 'a', tag: '2' });
  expect(await snapyard.inspect('a:2')).toMatchObject({
    id,
    parent: null,
    labels: { team: 'x' },
    parts: { disk: { size: disk.length } },
  });
  expect(await buffer(snapyard.cat(id, 'disk', { offset: 4000, length: 200 }))).toEqual(disk.subarray(4000, 4200));
  await snapyard.export('a:1', { diskFile: out });
  expect(readFileSync(out).equals(disk)).toBe(true);

  expect((await snapyard.prune({ keepLast: 1 })).droppedNames).toEqual([{ id, name: 'a', tag: '1' }]);
  expect(await snapyard.ls('a')).toMatchObject([{ id, tag: '2' }]);
  expect(await snapyard.check({ readData: true })).toEqual({ damaged: [], objects: [] });
  await snapyard.rm('a:2');
  expect((await snapyard.prune({ graceMs: 0 })).reclaimedBytes).toBeGreaterThan(8192);
});

test('fails with a kind, a code and a hint', async () => {
  await using snapyard = await openSnapyard({ home: scratchDir() });
  await expect(snapyard.inspect('absent')).rejects.toBeInstanceOf(SnapyardError);
  await expect(snapyard.inspect('absent')).rejects.toMatchObject({
    kind: 'not-found',
    code: 'name-not-found',
    exitCode: 3,
  });
  await expect(snapyard.prune({ keepLast: -1 })).rejects.toMatchObject({ kind: 'bad-input' });
});
