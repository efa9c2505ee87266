// Who is asked for what. It is pure, so that a simulation can run it for a thousand nodes.
import { blake3, blake3Hex } from '../core/index.js';

/** The frames of a pack are shared out in ranges of this many, which is one bit each of a 32-bit word. */
export const RANGE_FRAMES = 32;
/** Up to this many nodes can all ask one. */
const MAX_DIRECT_NODES = 16;

/** A range of a pack, or a hot set: 16 hex digits. */
export type Unit = string;

export interface Peer {
  /** `HOST:PORT`, which is also its identity. */
  address: string;
  seed: number;
}

export function peerAt(address: string): Peer {
  return { address, seed: blake3(Buffer.from(address)).readUInt32LE() };
}

export function rangeUnit(packDigest: string, frameIndex: number): Unit {
  return blake3Hex(Buffer.from(`${packDigest}/${Math.floor(frameIndex / RANGE_FRAMES)}`)).slice(0, 16);
}

/** Rendezvous hashing: all nodes agree on the order, and one that joins or leaves moves only its own units. */
export function rankPeers(peers: readonly Peer[], unit: Unit, count: number): Peer[] {
  const unitSeed = Number.parseInt(unit.slice(0, 8), 16);
  const best: Array<{ peer: Peer; score: number }> = [];
  for (const peer of peers) {
    const score = mix(peer.seed ^ unitSeed);
    let at = best.length;
    for (let above = best[at - 1]; above; above = best[--at - 1]) {
      if (above.score > score || (above.score === score && above.peer.address > peer.address)) break;
    }
    if (at < count) best.splice(at, 0, { peer, score });
    if (best.length > count) best.pop();
  }
  return best.map(({ peer }) => peer);
}

/** The one node that fetches a unit from the store for all the others, and that is told who else has it. */
export function ownerOf(peers: readonly Peer[], unit: Unit): Peer | undefined {
  return rankPeers(peers, unit, 1)[0];
}

/**
 * Whom a reader asks. In a large cluster it is one of the √n best-ranked nodes, which ask the owner in turn,
 * so that no node sends a unit more than about 2√n times. `readerSeed` spreads the readers over them.
 */
export function relayFor(peers: readonly Peer[], unit: Unit, readerSeed: number): Peer | undefined {
  const relays = rankPeers(peers, unit, peers.length <= MAX_DIRECT_NODES ? 1 : Math.ceil(Math.sqrt(peers.length)));
  return relays[mix(readerSeed ^ Number.parseInt(unit.slice(8), 16)) % relays.length];
}

/** MurmurHash3's finalizer. */
function mix(value: number): number {
  let mixed = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> 0;
}
