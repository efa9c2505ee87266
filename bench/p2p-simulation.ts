// Counts the bytes of a burst, with the real peer-choice code and no network. It says nothing about time.
import { blake3Hex, present } from '../core/index.js';
import { ownerOf, type Peer, peerAt, RANGE_FRAMES, rangeUnit, relayFor } from '../p2p/peer-choice.js';

export interface Burst {
  nodeCount: number;
  /** The ranges of the template. Results are in whole templates. */
  unitCount: number;
  /** The share of the listed nodes that are dead, and that every other node has found to be so. */
  deadShare?: number;
  /** The share of the other nodes that each node's list lacks. */
  unknownShare?: number;
}

/** Every live node pulls the same template, and none has any of it. */
export function simulateBurst({ nodeCount, unitCount, deadShare = 0, unknownShare = 0 }: Burst): {
  fromStore: number;
  busiestPeer: number;
} {
  let state = 1;
  const random = (): number => {
    state = (state * 48271) % 0x7fffffff;
    return state / 0x7fffffff;
  };
  const listed = Array.from({ length: nodeCount }, (_, at) => peerAt(`10.0.${at >> 8}.${at & 255}:7946`));
  const live = listed.filter(() => random() >= deadShare);
  const views = new Map(live.map((node) => [node, live.filter((peer) => peer === node || random() >= unknownShare)]));
  const readerSeeds = new Map(live.map((node) => [node, Math.floor(random() * 2 ** 32)]));
  const uploads = new Map<Peer, number>();
  let fromStore = 0;

  for (let range = 0; range < unitCount; range++) {
    const unit = rangeUnit(blake3Hex(Buffer.from('pack')), range * RANGE_FRAMES);
    const holding = new Set<Peer>();
    const ask = (peer: Peer, asker: Peer): void => {
      if (peer !== asker) uploads.set(peer, (uploads.get(peer) ?? 0) + 1);
      if (holding.has(peer)) return;
      holding.add(peer);
      const owner = present(ownerOf(present(views.get(peer)), unit));
      if (owner === peer) fromStore++;
      else ask(owner, peer);
    };
    for (const [node, view] of views) ask(present(relayFor(view, unit, present(readerSeeds.get(node)))), node);
  }
  return { fromStore: fromStore / unitCount, busiestPeer: Math.max(0, ...uploads.values()) / unitCount };
}
