import { readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadSettings, newNonce, newSnapshotId } from '../../core/index.js';
import { dataFromTemplate, policyOf } from '../../runtime/sandbox/new-sandbox.js';
import { NodeFolder } from '../../runtime/sandbox/node-folder.js';
import { OwnedList } from '../../runtime/sandbox/owned-list.js';
import { scratchDir } from '../support/scratch.js';

test.runIf(process.platform === 'linux')('leaves nothing of a note that found no space', async () => {
  await using folder = await NodeFolder.open(loadSettings({}, { SNAPYARD_HOME: scratchDir() }), 'repository');
  const notes = join(folder.path, 'notes');
  const record = { id: newSnapshotId(), nonce: newNonce(), parts: { disk: { size: 4096, segments: [] } } };
  const options = { template: 'template' };
  const note = { data: dataFromTemplate(options, policyOf(options), record), isRemoved: false, bootId: '' };
  symlinkSync('/dev/full', join(notes, 'refused.new'));
  expect(() => folder.writeNote('refused', note)).toThrow('ENOSPC');
  folder.writeNote('kept', note);
  expect(readdirSync(notes)).toEqual(['kept']);
});

test.runIf(process.platform === 'linux')(
  'trusts its list of sandboxes after a kill or a stop, and not after a loss of power',
  async () => {
    const folder = join(scratchDir(), 'owned');
    expect((await OwnedList.open(folder, false)).isComplete).toBe(false);
    const killed = await OwnedList.open(folder, true);
    for (const id of ['kept', 'gone']) killed.add(id);
    killed.delete('gone');
    const stopped = await OwnedList.open(folder, false);
    expect(stopped).toMatchObject({ isComplete: true, ids: new Set(['kept']) });
    await stopped[Symbol.asyncDispose]();
    expect((await OwnedList.open(folder, false)).isComplete).toBe(true);
    writeFileSync(`${folder}.complete`, 'an earlier boot');
    expect(await OwnedList.open(folder, false)).toMatchObject({ isComplete: false, ids: new Set(['kept']) });
  },
);
