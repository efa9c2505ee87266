import { DIGEST_BYTES, present } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';

/** A pack with the hash of each present page at its page number. */
export interface KnownPack {
  ref: PackRef;
  hashes: Buffer;
}

export interface PageAddress {
  pack: KnownPack;
  packPage: number;
}

export function sameHash(a: Buffer, indexA: number, b: Buffer, indexB: number): boolean {
  for (let at = 0; at < DIGEST_BYTES; at++) {
    if (a[indexA * DIGEST_BYTES + at] !== b[indexB * DIGEST_BYTES + at]) return false;
  }
  return true;
}

/** `Buffer.copy` takes several times as long for so few bytes. */
export function copyHash(from: Buffer, fromIndex: number, to: Buffer, toIndex: number): void {
  for (let at = 0; at < DIGEST_BYTES; at++) to[toIndex * DIGEST_BYTES + at] = from[fromIndex * DIGEST_BYTES + at] ?? 0;
}

const NO_HASH = Buffer.alloc(DIGEST_BYTES);

export function isZeroHash(hashes: Buffer, index: number): boolean {
  return sameHash(hashes, index, NO_HASH, 0);
}

/** Finds a page by its hash, in about 12 bytes a page: an open-addressed table that points into the packs' hashes. */
export class PageTable {
  readonly #packs: KnownPack[] = [];
  readonly #packNumbers = new Map<KnownPack, number>();
  // A guest chooses page contents, and could crowd one slot if it knew how slots are picked.
  readonly #multipliers = [0, 1].map(() => Math.floor(Math.random() * 2 ** 32) | 1);
  #slotBits = 6;
  /** A pack's number plus one, or zero for a free slot. */
  #slotPacks = new Uint32Array(1 << this.#slotBits);
  #slotPages = new Uint16Array(1 << this.#slotBits);
  #size = 0;

  get size(): number {
    return this.#size;
  }

  find(hashes: Buffer, index: number): PageAddress | undefined {
    return this.#addressAt(this.#slotFor(hashes, index));
  }

  set({ pack, packPage }: PageAddress): void {
    if (this.#size * 3 >= this.#slotPacks.length * 2) this.#grow();
    if (!this.#packNumbers.has(pack)) this.#packNumbers.set(pack, this.#packs.push(pack));
    const slot = this.#slotFor(pack.hashes, packPage);
    if (this.#slotPacks[slot] === 0) this.#size++;
    this.#slotPacks[slot] = present(this.#packNumbers.get(pack));
    this.#slotPages[slot] = packPage;
  }

  /** Adds the pages that are not known yet. */
  addPack(pack: KnownPack): void {
    for (let packPage = 0; packPage < pack.hashes.length / DIGEST_BYTES; packPage++) {
      if (!isZeroHash(pack.hashes, packPage) && !this.find(pack.hashes, packPage)) this.set({ pack, packPage });
    }
  }

  #addressAt(slot: number): PageAddress | undefined {
    const packNumber = this.#slotPacks[slot];
    return packNumber
      ? { pack: present(this.#packs[packNumber - 1]), packPage: present(this.#slotPages[slot]) }
      : undefined;
  }

  #slotFor(hashes: Buffer, index: number): number {
    const at = index * DIGEST_BYTES;
    const mixed =
      Math.imul(hashes.readInt32LE(at + 4), present(this.#multipliers[0])) +
      Math.imul(hashes.readInt32LE(at + 8), present(this.#multipliers[1]));
    for (let slot = mixed >>> (32 - this.#slotBits); ; slot = (slot + 1) % this.#slotPacks.length) {
      const packNumber = this.#slotPacks[slot];
      if (!packNumber) return slot;
      if (sameHash(present(this.#packs[packNumber - 1]).hashes, this.#slotPages[slot] ?? 0, hashes, index)) return slot;
    }
  }

  #grow(): void {
    const [packs, pages] = [this.#slotPacks, this.#slotPages];
    this.#slotBits += 2;
    this.#slotPacks = new Uint32Array(1 << this.#slotBits);
    this.#slotPages = new Uint16Array(1 << this.#slotBits);
    this.#size = 0;
    for (const [slot, packNumber] of packs.entries()) {
      if (packNumber) this.set({ pack: present(this.#packs[packNumber - 1]), packPage: present(pages[slot]) });
    }
  }
}
