import type { PackRef, RecordName } from '../../formats/index.js';
import type { FetchedFrame } from '../../repository/index.js';

/** A frame of a pack, and the pages of it that are needed. */
export interface FrameWant {
  index: number;
  digest: string;
  mask: number;
}

export interface PeerCall {
  /** A guest is waiting, so a silent peer is given up sooner. */
  isUrgent: boolean;
  signal: AbortSignal;
}

export interface PeerStream {
  /** They are trusted no more than the store's, and may fail at any point. */
  chunks: AsyncIterable<Buffer>;
  /** Reports that the bytes were wrong. */
  blame(): void;
}

/** Where the cache asks before it asks the store. Its calls end soon, and fail only when their signal aborts. */
export interface PeerSource extends AsyncDisposable {
  /** Those of the frames that peers gave, each verified against its digest and holding its wanted pages. */
  frames(pack: PackRef, wants: readonly FrameWant[], call: PeerCall): Promise<FetchedFrame[]>;
  hotSet(name: RecordName, call: PeerCall): Promise<PeerStream | undefined>;
}
