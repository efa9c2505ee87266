import { repairFromCache } from '../cache/index.js';
import { badInput, repositoryLocation } from '../core/index.js';
import { type CheckOptions, type CheckReport, check, openRepository, repair } from '../repository/index.js';
import type { Node } from './open-node.js';
import { upkeepFiles } from './upkeep.js';

/** A repair takes from this node's cache, and from the repository at `from`. */
export async function checkRepository(
  node: Node,
  { repairs, from, ...options }: CheckOptions & { repairs?: boolean; from?: string },
): Promise<CheckReport & { repaired?: string[] }> {
  if (!repairs) return check(node.repository, { ...options, ...upkeepFiles(node) });
  await using backup =
    from === undefined ? undefined : await openRepository({ ...node.settings, repo: repositoryLocation(from, '.') });
  if (backup && !(await backup.exists(options.signal))) {
    throw badInput('no-repository', `There is no repository at ${backup.backend.location}.`, 'Check --from.');
  }
  return await repair(node.repository, {
    ...options,
    ...upkeepFiles(node),
    ...repairFromCache(await node.cache()),
    backup,
  });
}
