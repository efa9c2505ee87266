import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadSettings } from '../../core/index.js';
import { NodeFolder } from '../../runtime/sandbox/node-folder.js';
import { scratchDir } from '../support/scratch.js';

test.runIf(process.platform === 'linux')('removes with a note what a write that found no space has left', async () => {
  await using folder = await NodeFolder.open(loadSettings({}, { SNAPYARD_HOME: scratchDir() }), 'repository');
  const notes = join(folder.path, 'notes');
  for (const name of ['gone', 'gone.new', 'kept']) writeFileSync(join(notes, name), '');
  folder.removeNote('gone');
  expect(readdirSync(notes)).toEqual(['kept']);
});
