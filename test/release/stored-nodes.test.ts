import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { loadSettings, PAGE_BYTES, packagePath } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { findRecord } from '../../repository/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { VM_PROGRAMS } from '../runtime/guest-bench.js';
import { partBytes } from '../support/histories.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { CAPTURED, PARTS, SANDBOX_ID, SANDBOX_POLICY, unpackRepository } from './stored-content.js';

// Each archive has the note and the capture that a release wrote. They are never made again.
const releases = readdirSync(packagePath('test/release/nodes')).map((name) => name.replace('.tar.gz', ''));

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS))('the state that a node has left', () => {
  it.each(releases)('has its pause committed, which %s had only captured', async (release) => {
    const home = scratchDir();
    unpackRepository(release, home);
    const settings = { ...loadSettings({}, { SNAPYARD_HOME: home }), warmPool: 0 };
    await using storage = await openNode(settings);
    {
      await using owner = await Orchestrator.open(storage);
      await owner.take(SANDBOX_ID);
    }
    const nodes = join(settings.stateDir, 'node');
    const folder = join(nodes, readdirSync(nodes)[0]);
    execFileSync('tar', ['-xzf', packagePath(`test/release/nodes/${release}.tar.gz`), '-C', folder]);
    const [id] = readdirSync(join(folder, 'captures'));

    await using node = await Orchestrator.open(storage);
    const { sandbox } = await node.pause(SANDBOX_ID, { wait: true });
    expect(sandbox).toMatchObject({ ...SANDBOX_POLICY, state: 'paused', checkpoint: { id, state: 'committed' } });
    expect(sandbox.loss).toBeUndefined();
    const record = await findRecord(node.repository, id);
    const expected = { ...PARTS.paused(), state: CAPTURED.state };
    for (const part of ['disk', 'memory']) CAPTURED.page(part).copy(expected[part], PAGE_BYTES);
    for (const [part, bytes] of Object.entries(expected))
      expect((await partBytes(node.repository, record, part)).equals(bytes), part).toBe(true);
  });
});
