import { once } from 'node:events';
import { type CounterValues, NodeCache } from '../cache/index.js';
import { badInput, Cleanup, errorMessage, log, MiB, Pace, type Settings, unavailable } from '../core/index.js';
import type { Repository } from '../repository/index.js';
import { formatAddress, parseAddressSetting, reachableHost } from './addresses.js';
import { ClusterKey } from './cluster-key.js';
import { Holders } from './holders.js';
import { Members } from './members.js';
import { ownerOf } from './peer-choice.js';
import { PeerFetcher, type Routing } from './peer-fetcher.js';
import { PeerServer } from './peer-server.js';
import { Presence } from './presence.js';

const DEFAULT_UPLOAD_BYTES_PER_SECOND = 100 * MiB;
/** In a cluster this small, asking everyone is cheap and finds what has not been announced yet. */
const MAX_PEERS_TO_ASK_BLINDLY = 4;

export interface PeerService extends AsyncDisposable {
  /** Where peers reach this node. */
  readonly address: string;
  /** What it has fetched for peers and sent to them, and how many it knows besides itself. */
  counters(): CounterValues & { uploadedBytes: number; peers: number };
}

export async function startPeerService(settings: Settings, repository: Repository, host: string): Promise<PeerService> {
  const { p2pListen, p2pAdvertise, p2pUploadRate = DEFAULT_UPLOAD_BYTES_PER_SECOND } = settings;
  if (p2pUploadRate === 0) throw badInput('bad-setting', '--p2p-upload-rate is zero.', 'Give a rate like 100M.');
  const key = new ClusterKey(settings);
  const members = new Members(settings, repository, key);
  const holders = new Holders();
  const listen = p2pListen ?? { host, port: 0 };
  let self = '';

  await using cleanup = new Cleanup();
  const routing = servingRoutes(() => self, members, holders);
  const cache = cleanup.use(new NodeCache(settings, repository, new PeerFetcher(key, routing, repository.world)));
  const server = new PeerServer(cache, key, new Pace(p2pUploadRate));
  await once(server.http.listen(listen.port, listen.host), 'listening').catch((error: unknown) => {
    const message = `Peers cannot be served at ${formatAddress(listen)}: ${errorMessage(error)}.`;
    throw unavailable('cannot-listen', message, 'Choose another --p2p-listen.');
  });
  cleanup.defer(() => server.http.close().closeAllConnections());
  const socket = server.http.address();
  if (socket === null || typeof socket === 'string') throw new Error('The listener has no port.');
  const bound = { host: socket.address, port: socket.port };
  const advertised = p2pAdvertise && parseAddressSetting('--p2p-advertise', p2pAdvertise, bound.port);
  self = formatAddress(advertised || { ...bound, host: reachableHost(bound.host) });

  await cleanup.use(new Presence(settings, self, members, holders)).start(bound, key);
  log.info('Serving peers.', { address: self });
  const owned = cleanup.move();
  return {
    address: self,
    counters: () => ({
      ...cache.counters.values,
      uploadedBytes: server.uploadedBytes,
      peers: members.peers.length - 1,
    }),
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}

/**
 * A relay asks the owner, and the owner asks only those who need not fetch. A request that may fetch therefore
 * always goes to a node of a higher rank, and can never come back, however the nodes' lists differ.
 */
function servingRoutes(self: () => string, members: Members, holders: Holders): Routing {
  return async ({ unit, bits, isUsable }) => {
    const peers = members.peers.filter(({ address }) => address === self() || isUsable(address));
    const owner = ownerOf(peers, unit);
    if (owner && owner.address !== self()) return { peer: owner, mayFetch: true };
    const others = peers.filter((peer) => peer !== owner);
    const announced = holders.of(unit, bits).flatMap((holder) => others.filter(({ address }) => address === holder));
    const [peer] = [...announced, ...(members.peers.length <= MAX_PEERS_TO_ASK_BLINDLY ? others : [])];
    return peer && { peer, mayFetch: false };
  };
}
