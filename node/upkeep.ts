import type { WorkOptions } from '../core/index.js';
import {
  measureUsage,
  type PruneOptions,
  type PruneReport,
  prune,
  type Upgraded,
  type Usage,
  type UsageOptions,
  upgrade,
} from '../repository/index.js';
import type { Node } from './open-node.js';

export function measureRepository({ repository }: Node, options: UsageOptions): Promise<Usage> {
  return measureUsage(repository, options);
}

export function pruneRepository({ repository }: Node, options: PruneOptions): Promise<PruneReport> {
  return prune(repository, options);
}

export function upgradeRepository({ repository }: Node, options: WorkOptions): Promise<Upgraded> {
  return upgrade(repository, options);
}
