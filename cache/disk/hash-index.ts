import { closeSync, constants, fstatSync, ftruncateSync, openSync, readSync, writeSync } from 'node:fs';

const SLOT_BYTES = 32;
const BUCKET_BYTES = 16 * SLOT_BYTES;
const FIRST_LEVEL_BUCKETS = 64;
const LEVEL_GROWTH = 4;
const MAX_LEVELS = 12;
const SCAN_BYTES = 512 * BUCKET_BYTES;

const [EXTENT_AT, OFFSET_AT, LENGTH_AT, CHECK_AT, MASK_AT, KIND_AT] = [12, 16, 20, 24, 28, 30];
const NEVER_USED = 0;
const REMOVED = 0xffff;

/** The first 96 bits of a digest, and a number for the kind of thing that it names. */
export type IndexKey = readonly [first: number, second: number, third: number, kind: number];

export interface ItemLocation {
  extent: number;
  offset: number;
  length: number;
  check: number;
  mask: number;
}

export interface Slot extends ItemLocation {
  key: IndexKey;
  /** Where it lies in the index file. */
  position: number;
}

interface Level {
  start: number;
  buckets: number;
}

function levelsWithin(maxBytes: number): { levels: Level[]; bytes: number } {
  const levels: Level[] = [];
  let bytes = 0;
  for (let buckets = FIRST_LEVEL_BUCKETS; levels.length < MAX_LEVELS; buckets *= LEVEL_GROWTH) {
    if (levels.length > 0 && bytes + buckets * BUCKET_BYTES > maxBytes) break;
    levels.push({ start: bytes, buckets });
    bytes += buckets * BUCKET_BYTES;
  }
  return { levels, bytes };
}

/**
 * A hash table in a sparse file, shared by processes without a lock: a lost or torn write is only a miss.
 * A full bucket spills into the next and larger level, so the blocks in use follow the number of entries.
 */
export class HashIndex {
  readonly #levels: Level[];
  readonly #fd: number;
  readonly #bucket = Buffer.alloc(BUCKET_BYTES);
  readonly #fields = new DataView(this.#bucket.buffer, this.#bucket.byteOffset, BUCKET_BYTES);

  constructor(path: string, allowedBytes: number) {
    this.#levels = levelsWithin(allowedBytes).levels;
    this.#fd = openSync(path, constants.O_RDWR | constants.O_CREAT, 0o600);
  }

  /** The most that the file grows to. */
  static bytesWithin(allowedBytes: number): number {
    return levelsWithin(allowedBytes).bytes;
  }

  /** The first slot of `key` that `accept` takes. A frame has a slot for each partial copy. */
  find(key: IndexKey, accept: (slot: Slot) => boolean): Slot | undefined {
    for (const level of this.#levels) {
      const start = this.#loadBucket(level, key);
      for (let at = 0; at < BUCKET_BYTES; at += SLOT_BYTES) {
        if (this.#fields.getUint16(at + KIND_AT, true) === NEVER_USED) return undefined;
        if (!this.#holds(at, key)) continue;
        const slot = decodeSlot(this.#bucket, at, start);
        if (accept(slot)) return slot;
      }
    }
    return undefined;
  }

  /** Replaces the slots of `key` that hold no page beyond the new one's. */
  insert(key: IndexKey, location: ItemLocation, isEvicted: (extent: number) => boolean): void {
    let free: number | undefined;
    let start = 0;
    search: for (const level of this.#levels) {
      start = this.#loadBucket(level, key);
      for (let at = 0; at < BUCKET_BYTES; at += SLOT_BYTES) {
        const kind = this.#fields.getUint16(at + KIND_AT, true);
        if (this.#holds(at, key) && (this.#fields.getUint16(at + MASK_AT, true) & ~location.mask) === 0) {
          if (free !== undefined) this.remove({ position: start + at });
          free ??= start + at;
        } else if (kind === NEVER_USED) {
          free ??= start + at;
          break search;
        } else if (
          free === undefined &&
          (kind === REMOVED || isEvicted(this.#fields.getUint32(at + EXTENT_AT, true)))
        ) {
          free = start + at;
        }
      }
    }
    const position = free ?? start + ((key[1] * SLOT_BYTES) % BUCKET_BYTES);
    writeSync(this.#fd, encodeSlot(key, location), 0, SLOT_BYTES, position);
  }

  remove({ position }: Pick<Slot, 'position'>): void {
    writeSync(this.#fd, Buffer.from([0xff, 0xff]), 0, 2, position + KIND_AT);
  }

  *slots(): Generator<Slot> {
    const chunk = Buffer.alloc(SCAN_BYTES);
    for (let start = 0; ; start += SCAN_BYTES) {
      const length = readSync(this.#fd, chunk, 0, SCAN_BYTES, start);
      for (let at = 0; at + SLOT_BYTES <= length; at += SLOT_BYTES) {
        const kind = chunk.readUInt16LE(at + KIND_AT);
        if (kind !== NEVER_USED && kind !== REMOVED) yield decodeSlot(chunk, at, start);
      }
      if (length < SCAN_BYTES) return;
    }
  }

  /** The file stays, because other processes have it open. */
  shrinkTo(bytes: number): void {
    if (fstatSync(this.#fd).size > bytes) ftruncateSync(this.#fd, bytes);
  }

  close(): void {
    closeSync(this.#fd);
  }

  #loadBucket({ start, buckets }: Level, key: IndexKey): number {
    const position = start + (key[0] % buckets) * BUCKET_BYTES;
    const length = readSync(this.#fd, this.#bucket, 0, BUCKET_BYTES, position);
    if (length < BUCKET_BYTES) this.#bucket.fill(0, length);
    return position;
  }

  #holds(at: number, key: IndexKey): boolean {
    const fields = this.#fields;
    return (
      fields.getUint32(at + 4, true) === key[1] &&
      fields.getUint32(at, true) === key[0] &&
      fields.getUint32(at + 8, true) === key[2] &&
      fields.getUint16(at + KIND_AT, true) === key[3]
    );
  }
}

function encodeSlot(key: IndexKey, { extent, offset, length, check, mask }: ItemLocation): Buffer {
  const slot = Buffer.allocUnsafe(SLOT_BYTES);
  [key[0], key[1], key[2], extent, offset, length, check].forEach((word, index) => {
    slot.writeUInt32LE(word, index * 4);
  });
  slot.writeUInt16LE(mask, MASK_AT);
  slot.writeUInt16LE(key[3], KIND_AT);
  return slot;
}

function decodeSlot(bytes: Buffer, at: number, start: number): Slot {
  const kind = bytes.readUInt16LE(at + KIND_AT);
  return {
    key: [bytes.readUInt32LE(at), bytes.readUInt32LE(at + 4), bytes.readUInt32LE(at + 8), kind],
    position: start + at,
    extent: bytes.readUInt32LE(at + EXTENT_AT),
    offset: bytes.readUInt32LE(at + OFFSET_AT),
    length: bytes.readUInt32LE(at + LENGTH_AT),
    check: bytes.readUInt32LE(at + CHECK_AT),
    mask: bytes.readUInt16LE(at + MASK_AT),
  };
}
