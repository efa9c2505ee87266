import {
  measureUsage,
  type PruneOptions,
  type PruneReport,
  prune,
  type Usage,
  type UsageOptions,
} from '../repository/index.js';
import type { Node } from './open-node.js';

export function measureRepository({ repository }: Node, options: UsageOptions): Promise<Usage> {
  return measureUsage(repository, options);
}

export function pruneRepository({ repository }: Node, options: PruneOptions): Promise<PruneReport> {
  return prune(repository, options);
}
