import type { Holdings } from '../cache/index.js';
import { forEachConcurrent, inGroupsOf, logFailure, type World } from '../core/index.js';
import { ownerOf, type Peer, RANGE_FRAMES, rangeUnit, type Unit } from './peer-choice.js';
import { ANNOUNCED_UNIT_BYTES, type Announcement } from './protocol.js';

const CONCURRENT_PEERS = 8;
const MAX_UNITS_PER_ANNOUNCEMENT = 4096;
/** An owner forgets when it restarts, so everything is said again this often. */
const REPEAT_MS = 600_000;

export function unitsOf({ packs, hotSets }: Holdings): Map<Unit, number> {
  const units = new Map<Unit, number>(hotSets.map((unit) => [unit, 1]));
  for (const { digest, isHeld } of packs) {
    for (let first = 0; first < isHeld.length; first += RANGE_FRAMES) {
      const bits = isHeld.slice(first, first + RANGE_FRAMES).reduce((sum, held, at) => sum | (Number(held) << at), 0);
      if (bits !== 0) units.set(rangeUnit(digest, first), bits >>> 0);
    }
  }
  return units;
}

/** Tells each unit's owner, and nobody else, what this node holds of it. Only changes are sent. */
export class Announcer {
  /** For each owner, what it has been told. */
  readonly #told = new Map<string, { units: Map<Unit, number>; sinceMs: number }>();

  constructor(
    private readonly self: string,
    private readonly send: (address: string, announcement: Announcement) => Promise<void>,
    private readonly clock: Pick<World, 'nowMs'>,
  ) {}

  /** For a peer that has just started. */
  forget(address: string): void {
    this.#told.delete(address);
  }

  /** A peer that cannot be reached is told the next time. */
  async announce(units: ReadonlyMap<Unit, number>, peers: readonly Peer[]): Promise<void> {
    const byOwner = new Map(peers.map(({ address }) => [address, new Map<Unit, number>()]));
    for (const [unit, bits] of units) byOwner.get(ownerOf(peers, unit)?.address ?? '')?.set(unit, bits);
    byOwner.delete(this.self);
    for (const address of this.#told.keys()) if (!byOwner.has(address)) this.forget(address);
    await forEachConcurrent(byOwner, CONCURRENT_PEERS, ([address, held]) =>
      this.#tell(address, held).catch(logFailure(`An announcement to ${address} failed`, 'debug')),
    );
  }

  async #tell(address: string, held: Map<Unit, number>): Promise<void> {
    const nowMs = this.clock.nowMs();
    const told = this.#told.get(address) ?? { units: new Map<Unit, number>(), sinceMs: nowMs };
    this.#told.set(address, told);
    const isRepeat = nowMs - told.sinceMs > REPEAT_MS;
    const changes = [...held].filter(([unit, bits]) => isRepeat || told.units.get(unit) !== bits);
    for (const unit of told.units.keys()) if (!held.has(unit)) changes.push([unit, 0]);
    for (const batch of inGroupsOf(MAX_UNITS_PER_ANNOUNCEMENT, changes)) {
      const units = Buffer.alloc(batch.length * ANNOUNCED_UNIT_BYTES);
      for (const [at, [unit, bits]] of batch.entries()) {
        units.write(unit, at * ANNOUNCED_UNIT_BYTES, 'hex');
        units.writeUInt32LE(bits, at * ANNOUNCED_UNIT_BYTES + 8);
      }
      await this.send(address, { from: this.self, units });
    }
    told.units = held;
    if (isRepeat) told.sinceMs = nowMs;
  }
}
