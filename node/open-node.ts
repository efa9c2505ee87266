import type { NodeCache, NodeStorage } from '../cache/index.js';
import { Cleanup, type Settings } from '../core/index.js';
import { openRepository, type Repository } from '../repository/index.js';

/** What every use case works on. Disposing of it closes its cache and its repository. */
export type Node = NodeStorage & AsyncDisposable;

/** Makes no request, and loads the cache's code only when that is first asked for. */
export async function openNode(settings: Settings, repository?: Repository): Promise<Node> {
  const cleanup = new Cleanup();
  let cache: Promise<NodeCache> | undefined;
  const node: Node = {
    settings,
    repository: cleanup.use(repository ?? (await openRepository(settings))),
    cache: () => (cache ??= import('./peers.js').then(async ({ openCache }) => cleanup.use(await openCache(node)))),
    async [Symbol.asyncDispose](): Promise<void> {
      await Promise.allSettled([cache]);
      await cleanup[Symbol.asyncDispose]();
    },
  };
  if (settings.p2p) (await import('./peers.js')).shareCommits(node);
  return node;
}
