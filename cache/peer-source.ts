import type { PackRef, RecordName } from '../formats/index.js';
import type { FetchedFrame } from '../repository/index.js';

/** A frame of a pack, and the pages of it that are needed. */
export interface FrameWant {
  index: number;
  digest: string;
  mask: number;
}

/** Where the cache asks before it asks the store. Its calls end soon and fail only when `signal` aborts. */
export interface PeerSource extends AsyncDisposable {
  /** Those of the frames that peers gave, each verified against its digest and holding its wanted pages. */
  frames(pack: PackRef, wants: readonly FrameWant[], signal: AbortSignal): Promise<FetchedFrame[]>;
  /** A hot set's bytes, which are trusted no more than the store's. The stream may fail. */
  hotSet(name: RecordName, signal: AbortSignal): Promise<AsyncIterable<Buffer> | undefined>;
}
