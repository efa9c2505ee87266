// Runs the use case behind `snapyard prune --grace 0s` on a counted folder, and prints what that cost.
import { loadSettings } from '../core/index.js';
import { openNode, pruneRepository } from '../node/index.js';
import { Repository } from '../repository/index.js';
import { CountedFolder } from './counted-folder.js';
import { residentMiB } from './processes.js';

export interface PruneCost {
  requests: number;
  peakMiB: number;
  snapshots: number;
}

async function main(): Promise<void> {
  const settings = loadSettings({});
  const backend = new CountedFolder(settings.repo);
  await using node = await openNode(settings, new Repository(backend));
  const { snapshots } = await pruneRepository(node, { graceMs: 0 });
  // Not `maxRSS`, which on Linux starts at the size of the parent process.
  const cost: PruneCost = { requests: backend.requests, peakMiB: residentMiB(process.pid, 'VmHWM'), snapshots };
  console.log(JSON.stringify(cost));
}

void main();
