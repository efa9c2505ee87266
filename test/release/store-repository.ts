// npx tsx test/release/store-repository.ts: stores a repository and a node's state as this release writes them. Build first.
import { ok } from 'node:assert';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inheritHotSet, Learner, NodeCache, storeHotSet } from '../../cache/index.js';
import { Cleanup, loadSettings, packagePath, parseRefName } from '../../core/index.js';
import { recordName } from '../../formats/index.js';
import { Permit } from '../../repository/handshake/permit.js';
import {
  bytesSource,
  type CommitRequest,
  changeSandboxRecord,
  commitSnapshot,
  openRepository,
  prune,
  removeReferences,
  setPinned,
} from '../../repository/index.js';
import { recordKey, sandboxKey } from '../../repository/keys.js';
import { dataFromTemplate } from '../../runtime/sandbox/new-sandbox.js';
import { encodeData } from '../../runtime/sandbox/stored.js';
import { leaveUncommittedPause } from './store-node.js';
import {
  archivePath,
  CHILD_DETAILS,
  childLayers,
  childParts,
  DETAILS,
  HOT_SET,
  PARTS,
  removedDisk,
  SANDBOX_DETAILS,
  SANDBOX_ID,
  SANDBOX_POLICY,
  WORKING_SET,
} from './stored-content.js';

await using cleanup = new Cleanup();
const home = mkdtempSync(join(tmpdir(), 'snapyard-fixture-'));
cleanup.defer(() => rmSync(home, { recursive: true }));
const settings = loadSettings({}, { SNAPYARD_HOME: home });
const repository = cleanup.use(await openRepository(settings));
const cache = cleanup.use(new NodeCache(settings, repository));

async function commit(parts: Record<string, Buffer>, names: string[], more: Partial<CommitRequest> = {}) {
  const sources = Object.fromEntries(Object.entries(parts).map(([part, bytes]) => [part, bytesSource(bytes)]));
  return (await commitSnapshot(repository, { parts: sources, names: names.map(parseRefName), ...more })).record;
}

const removed = await commit({ disk: removedDisk() }, ['removed']);
const base = await commit(PARTS.base(), ['team/app:Base'], { ...DETAILS, parent: removed, parentId: null });
await setPinned(repository, parseRefName('team/app:Base'), true);
await new Learner(async () => cache).learn({ record: base, touches: WORKING_SET, waitedMs: 1234 });
await storeHotSet(cache, base, HOT_SET);
await inheritHotSet(
  cache,
  base,
  await commit({ ...PARTS.child(), ...childParts() }, ['child'], {
    ...CHILD_DETAILS,
    parent: base,
    templateId: base.id,
    layers: childLayers(base.id),
  }),
);
const paused = await commit(PARTS.paused(), [], { parent: base });
const started = dataFromTemplate({ template: 'team/app:Base' }, SANDBOX_POLICY, base);
const data = encodeData({
  ...started,
  ...SANDBOX_DETAILS,
  state: 'paused',
  revision: 1,
  committed: recordName(paused),
});
await changeSandboxRecord(repository, SANDBOX_ID, [paused], () => ({ owner: null, pins: [paused], data }));
await removeReferences(repository, [parseRefName('removed')]);
ok((await prune(repository, { graceMs: 0 })).compactedPacks > 0, 'No pack was compacted.');
const records = new Map([[recordKey(base), { ...recordName(base), usedMs: 0 }]]);
const cells = new Map([[sandboxKey(SANDBOX_ID), Symbol()]]);
await Permit.obtain(
  repository,
  { records, cells },
  { former: undefined, needed: new Set() },
  AbortSignal.timeout(10_000),
);

const { version } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));
// The reserve is 256 KiB of noise, which the next prune puts back.
const flags = ['--exclude=./reserve', '--sort=name', '--owner=0', '--group=0', '--numeric-owner'];
function store(archive: string, folder: string, ...names: string[]) {
  writeFileSync(archive, execFileSync('tar', ['-cz', ...flags, '-C', folder, ...names]), { flag: 'wx' });
}
store(archivePath(version), settings.repo, '.');
const nodeFolder = await leaveUncommittedPause(settings);
store(packagePath(`test/release/nodes/${version}.tar.gz`), nodeFolder, 'captures', 'notes', 'owned', 'owned.complete');
