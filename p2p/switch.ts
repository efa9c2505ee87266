// All that other folders call. While P2P is off, nothing else in this folder is loaded.
import { keepPack, NodeCache } from '../cache/index.js';
import type { Settings } from '../core/index.js';
import type { Repository } from '../repository/index.js';
import type { PeerService } from './peer-service.js';

export type { PeerService };

/** The node cache in front of a repository, with peers as a source when P2P is on. Dispose it before the repository. */
export async function openNodeCache(settings: Settings, repository: Repository): Promise<NodeCache> {
  if (!settings.p2p) return new NodeCache(settings, repository);
  const { connectToPeers } = await import('./peer-fetcher.js');
  shareCommits(settings, repository);
  return new NodeCache(settings, repository, connectToPeers(settings, repository));
}

/** With P2P on, what is committed through `repository` also goes into the cache, from where it is served. */
export function shareCommits(settings: Settings, repository: Repository): void {
  if (settings.p2p) repository.onPackStored = (pack) => keepPack(settings, pack);
}

/** Serves the cache to peers and announces it, on a port of its own. Undefined while P2P is off. */
export async function servePeers(
  settings: Settings,
  repository: Repository,
  listenHost: string,
): Promise<PeerService | undefined> {
  if (!settings.p2p) return undefined;
  const { startPeerService } = await import('./peer-service.js');
  shareCommits(settings, repository);
  return startPeerService(settings, repository, listenHost);
}
