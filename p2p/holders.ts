import { LRUCache } from 'lru-cache';
import { countBits } from '../formats/index.js';
import type { Unit } from './peer-choice.js';
import { ANNOUNCED_UNIT_BYTES, type Announcement } from './protocol.js';

const MAX_UNITS = 200_000;
const HOLDERS_PER_UNIT = 4;

/** Who has announced the units that this node owns. It is only a hint: a holder may have evicted them since. */
export class Holders {
  readonly #units = new LRUCache<Unit, Array<{ address: string; bits: number }>>({ max: MAX_UNITS });

  note({ from: address, units }: Announcement): void {
    for (let at = 0; at + ANNOUNCED_UNIT_BYTES <= units.length; at += ANNOUNCED_UNIT_BYTES) {
      const unit = units.toString('hex', at, at + 8);
      const bits = units.readUInt32LE(at + 8);
      const others = (this.#units.get(unit) ?? []).filter((holder) => holder.address !== address);
      const all = bits === 0 ? others : [{ address, bits }, ...others];
      this.#units.set(unit, all.sort((a, b) => countBits(b.bits) - countBits(a.bits)).slice(0, HOLDERS_PER_UNIT));
    }
  }

  /** Those that have any of the frames in `bits`, whoever has most of them first. */
  of(unit: Unit, bits: number): string[] {
    return (this.#units.get(unit) ?? [])
      .map((holder) => ({ address: holder.address, count: countBits(holder.bits & bits) }))
      .filter(({ count }) => count > 0)
      .sort((a, b) => b.count - a.count)
      .map(({ address }) => address);
  }
}
