import { NodeCache } from '../cache/index.js';
import type { Settings } from '../core/index.js';
import type { Repository } from '../repository/index.js';

/** The node cache in front of a repository. Dispose it before the repository. */
export async function openNodeCache(settings: Settings, repository: Repository): Promise<NodeCache> {
  return new NodeCache(settings, repository);
}
