// While P2P is off, none of its code is loaded.
import { keepPack, NodeCache, type NodeStorage } from '../cache/index.js';
import type { PeerService } from '../p2p/index.js';

/** With peers as a source when P2P is on. */
export async function openCache({ settings, repository }: NodeStorage): Promise<NodeCache> {
  if (!settings.p2p) return new NodeCache(settings, repository);
  const { connectToPeers } = await import('../p2p/index.js');
  return new NodeCache(settings, repository, connectToPeers(settings, repository));
}

/** What is committed also goes into the cache, from where peers are served. */
export function shareCommits({ settings, repository }: NodeStorage): void {
  repository.onPackStored = (pack) => keepPack(settings, pack);
}

/** Serves the cache to peers and announces it, on a port of its own. Undefined while P2P is off. */
export async function servePeers(
  { settings, repository }: NodeStorage,
  host: string,
): Promise<PeerService | undefined> {
  if (!settings.p2p) return undefined;
  const { startPeerService } = await import('../p2p/index.js');
  return startPeerService(settings, repository, host);
}
