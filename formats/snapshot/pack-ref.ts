import { DIGEST_BYTES } from '../../core/index.js';

export const MAX_PACK_FRAMES = 4096;

const ID_BYTES = 16;
const COUNT_AT = ID_BYTES + DIGEST_BYTES;
const FLAG_DELTAS = 1;
export const PACK_REF_BYTES = COUNT_AT + 4;

/** All that a reader needs to fetch and check a pack's table. Compaction changes none of it. */
export interface PackRef {
  id: string;
  digest: string;
  frameCount: number;
  /** It was stored with delta frames. So its table may be longer, and may name pages that must be kept for it. */
  hasDeltas?: boolean;
}

export function encodePackRef({ id, digest, frameCount, hasDeltas }: PackRef): Buffer {
  const bytes = Buffer.alloc(PACK_REF_BYTES);
  bytes.write(id + digest, 'hex');
  bytes.writeUInt16LE(frameCount, COUNT_AT);
  bytes.writeUInt16LE(hasDeltas ? FLAG_DELTAS : 0, COUNT_AT + 2);
  return bytes;
}

export function decodePackRef(bytes: Buffer, at: number): PackRef {
  const ref = {
    id: bytes.toString('hex', at, at + ID_BYTES),
    digest: bytes.toString('hex', at + ID_BYTES, at + COUNT_AT),
    frameCount: bytes.readUInt16LE(at + COUNT_AT),
  };
  return bytes.readUInt16LE(at + COUNT_AT + 2) & FLAG_DELTAS ? { ...ref, hasDeltas: true } : ref;
}

export function distinctPacks(packs: readonly PackRef[]): PackRef[] {
  return [...new Map(packs.map((pack) => [pack.id, pack])).values()];
}
