import { LRUCache } from 'lru-cache';
import { log, type World } from '../core/index.js';

const FIRST_PAUSE_MS = 10_000;
const MAX_PAUSE_MS = 300_000;
/** When this many peers in a row are silent, the fault is more likely the network's, and trying each costs too much. */
const SILENT_PEERS_TO_PAUSE_ALL = 2;

/** Unless some peer has answered this recently. */
const RECENT_MS = 5000;

export type PeerFault = 'silent' | 'failed' | 'lied';

/** Which peers are left alone for now. The pause doubles with each fault, and a lie gets the longest at once. */
export class Avoidance {
  readonly #peers = new LRUCache<string, { pauseMs: number; untilMs: number }>({ max: 10_000 });
  #silentInARow = 0;
  #answeredAtMs = Number.NEGATIVE_INFINITY;
  #allUntilMs = Number.NEGATIVE_INFINITY;

  constructor(private readonly clock: Pick<World, 'nowMs'>) {}

  /** A test for addresses, as of now. */
  usable(): (address: string) => boolean {
    const nowMs = this.clock.nowMs();
    return (address) => nowMs >= this.#allUntilMs && nowMs >= (this.#peers.peek(address)?.untilMs ?? 0);
  }

  noteSuccess(address: string): void {
    this.#silentInARow = 0;
    this.#answeredAtMs = this.clock.nowMs();
    if (this.usable()(address)) this.#peers.delete(address);
  }

  noteFault(address: string, fault: PeerFault): void {
    const nowMs = this.clock.nowMs();
    const known = this.#peers.get(address);
    // Requests that were under way together fail together, and count once.
    if (known && nowMs < known.untilMs && fault !== 'lied') return;
    const pauseMs =
      fault === 'lied' ? MAX_PAUSE_MS : Math.min(MAX_PAUSE_MS, known ? known.pauseMs * 2 : FIRST_PAUSE_MS);
    this.#peers.set(address, { pauseMs, untilMs: nowMs + pauseMs });
    const isAlone = fault === 'silent' && nowMs - this.#answeredAtMs > RECENT_MS;
    if (isAlone && ++this.#silentInARow >= SILENT_PEERS_TO_PAUSE_ALL) this.#allUntilMs = nowMs + pauseMs;
    if (fault === 'lied' && known?.pauseMs !== pauseMs)
      log.warn(`The peer ${address} sent wrong bytes, and is avoided.`);
    else log.debug('Avoiding a peer.', { address, fault, pauseMs });
  }
}
