import { claimedMask } from '../../formats/index.js';
import type { FetchedFrame } from '../../repository/index.js';
import type { Item, ItemName } from '../disk/items.js';

type Encoding = Pick<FetchedFrame, 'digest' | 'checksum' | 'bases'>;

/** A delta means something only with the bases in its own table, so its checksum is part of its name. */
export function storedName({ digest, checksum, bases }: Encoding, mask: number): ItemName {
  if (!bases) return { kind: 'frame', digest, mask };
  return { kind: 'delta', digest: checksum.toString(16).padStart(8, '0') + digest.slice(8), mask };
}

export function storedItem(frame: FetchedFrame): Item {
  return { ...storedName(frame, claimedMask(frame.stored)), bytes: frame.stored, checksum: frame.checksum };
}
