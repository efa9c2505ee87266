// `npm run test:ublk` runs this on the host first, because a kernel takes many minutes to boot under two emulators.
import { rmSync } from 'node:fs';
import { openNode } from '../../node/index.js';
import { Orchestrator } from '../../runtime/index.js';
import { keptPath } from '../support/conda.js';
import { buildTestTemplate, testHomes } from './test-template.js';

const repository = keptPath('ublk-repository');
rmSync(repository, { recursive: true, force: true });
const homes = await testHomes({ SNAPYARD_REPO: repository });
try {
  const settings = homes.newSettings({ warmPool: 0 });
  await buildTestTemplate(settings);
  // A start without memory leaves a blank of this size in the repository.
  await using node = await Orchestrator.open(await openNode(settings));
  const { id } = await node.create({ template: 'base', ttlMs: 600_000 });
  await node.pause(id, { memory: false });
  await node.resume(id);
  await node.remove(id);
} finally {
  homes.remove();
}
