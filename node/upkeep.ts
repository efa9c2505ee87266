import { join } from 'node:path';
import type { WorkOptions } from '../core/index.js';
import {
  type LocalFiles,
  localFolder,
  measureUsage,
  type PruneOptions,
  type PruneReport,
  prune,
  type Upgraded,
  type Usage,
  type UsageOptions,
  type UseUsage,
  upgrade,
  withUsage,
} from '../repository/index.js';
import type { Node } from './open-node.js';

/** Where prune, `check` and `du` spill their lists, and where prune and `du` keep what they have learnt. */
export function upkeepFiles({ settings }: Node): { localFiles: LocalFiles } {
  return { localFiles: localFolder(join(settings.stateDir, 'upkeep')) };
}

export function measureRepository(node: Node, options: UsageOptions): Promise<Usage> {
  return measureUsage(node.repository, { ...options, ...upkeepFiles(node) });
}

/** As `measureRepository`, without holding the rows for names. */
export function streamRepositoryUsage(node: Node, options: UsageOptions, use: UseUsage<void>): Promise<void> {
  return withUsage(node.repository, { ...options, ...upkeepFiles(node) }, use);
}

export function pruneRepository(node: Node, options: PruneOptions): Promise<PruneReport> {
  return prune(node.repository, { ...options, ...upkeepFiles(node) });
}

export function upgradeRepository(node: Node, options: WorkOptions): Promise<Upgraded> {
  return upgrade(node.repository, { ...options, ...upkeepFiles(node) });
}
