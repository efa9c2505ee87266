// Runs the use case behind `snapyard prune --grace 0s` on a counted folder, and prints what that cost.
import { KiB, loadSettings } from '../core/index.js';
import { openNode, pruneRepository } from '../node/index.js';
import { Repository } from '../repository/index.js';
import { CountedFolder } from './counted-folder.js';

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
  const cost: PruneCost = { requests: backend.requests, peakMiB: process.resourceUsage().maxRSS / KiB, snapshots };
  console.log(JSON.stringify(cost));
}

void main();
