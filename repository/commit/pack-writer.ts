import { asBuffer, DIGEST_BYTES, newNonce, PAGE_BYTES, present, TaskGroup } from '../../core/index.js';
import {
  type BaseRef,
  type Compression,
  FRAME_BYTES,
  FRAME_PAGES,
  frameDigest,
  isDelta,
  type PackedFrame,
  type PackRef,
  packDigest,
  packPieces,
} from '../../formats/index.js';
import type { Marker } from '../handshake/marker.js';
import { packKey } from '../keys.js';
import { BaseFrames } from '../pages/base-frames.js';
import { runPageJob, WORKER_COUNT } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import { FrameBases } from './frame-bases.js';
import { copyHash, type KnownPack, type PageAddress } from './page-table.js';
import { indexPack, sampleKeys } from './sample-index.js';
import { joinInTurns } from './turns.js';

/** 32 MiB of pages. Counting frames, not stored bytes, gives a page its address before it is compressed. */
const PACK_FRAMES = 512;
const BATCH_FRAMES = 32;
const CONCURRENT_UPLOADS = 2;

interface OpenPack extends KnownPack {
  frames: PackedFrame[];
  compressions: Array<Promise<void>>;
}

/** Frames on their way to be compressed, each in its own `FRAME_BYTES` of `pages`. */
interface Batch {
  pages: Buffer<ArrayBuffer>;
  frameCount: number;
}

/** Gathers new pages into frames and packs, and compresses and uploads them in the background. */
export class PackWriter {
  storedBytes = 0;
  readonly bases = new FrameBases();
  readonly #compressions = new TaskGroup(WORKER_COUNT * 3);
  readonly #uploads = new TaskGroup(CONCURRENT_UPLOADS);
  readonly #unindexed: Array<{ ref: PackRef; keys: string[] }> = [];
  #pack: OpenPack | undefined;
  /** Memory is used again, since each few megabytes of new buffers cost a full garbage collection. */
  readonly #spare: Array<Batch['pages']> = [];
  #batch: Batch | undefined;
  #openFramePages = 0;
  #hasTriedDeltas = false;

  constructor(
    private readonly repository: Repository,
    private readonly marker: Marker,
    private readonly signal: AbortSignal | undefined,
    private readonly compression: Compression,
    private readonly onStored: ((pack: Buffer) => void) | undefined,
  ) {}

  /** `flush` must be awaited before the next `add` whenever this is true. */
  get mustFlush(): boolean {
    return this.#batch?.frameCount === BATCH_FRAMES || this.#pack?.frames.length === PACK_FRAMES;
  }

  /** Ends the frame early if it could not name these bases too. */
  makeRoomFor(bases: readonly BaseRef[]): void {
    if (!this.bases.hasRoomFor(bases)) this.endFrame();
  }

  /** Copies page `index` of `pages`. The rest of the pack's reference is filled in when it is closed. */
  add(pages: Buffer, hashes: Buffer, index: number, bases?: readonly BaseRef[]): PageAddress {
    this.#pack ??= {
      ref: { id: newNonce(this.repository.world), digest: '', frameCount: 0 },
      hashes: Buffer.alloc(PACK_FRAMES * FRAME_PAGES * DIGEST_BYTES),
      frames: [],
      compressions: [],
    };
    this.#batch ??= { pages: this.#spare.pop() ?? Buffer.allocUnsafeSlow(BATCH_FRAMES * FRAME_BYTES), frameCount: 0 };
    const [pack, batch] = [this.#pack, this.#batch];
    const packPage = pack.frames.length * FRAME_PAGES + this.#openFramePages;
    const batchPage = batch.frameCount * FRAME_PAGES + this.#openFramePages;
    pages.copy(batch.pages, batchPage * PAGE_BYTES, index * PAGE_BYTES, (index + 1) * PAGE_BYTES);
    copyHash(hashes, index, pack.hashes, packPage);
    if (bases) this.bases.add(bases);
    if (++this.#openFramePages === FRAME_PAGES) this.endFrame();
    return { pack, packPage };
  }

  /** Called between parts, so that reading one never fetches another's pages. */
  endFrame(): void {
    if (this.#openFramePages === 0 || !this.#pack || !this.#batch) return;
    const start = this.#pack.frames.length * FRAME_PAGES * DIGEST_BYTES;
    const hashes = this.#pack.hashes.subarray(start, start + this.#openFramePages * DIGEST_BYTES);
    this.#pack.frames.push({
      digest: frameDigest(hashes),
      hashes,
      stored: Buffer.alloc(0),
      bases: this.bases.endFrame(),
    });
    this.#batch.frameCount++;
    this.#openFramePages = 0;
  }

  async flush(): Promise<void> {
    await this.#compressBatch();
    if (this.#pack?.frames.length === PACK_FRAMES) await this.#closePack(false);
  }

  /** Afterwards every address that was given out has its final pack reference. */
  async close(): Promise<void> {
    this.endFrame();
    await this.#compressBatch();
    await this.#closePack(true);
    if (this.#hasTriedDeltas) await this.#compressions.finish();
  }

  uploaded(): Promise<void> {
    return this.#uploads.finish();
  }

  /** Called once the commit has won. */
  async indexRemaining(): Promise<void> {
    for (const { ref, keys } of this.#unindexed.splice(0)) await indexPack(this.repository, ref, keys, this.signal);
  }

  /** Waits for background work, so that none of it outlives the marker. */
  async settle(): Promise<void> {
    await this.#compressions.settle();
    await this.#uploads.settle();
  }

  async #compressBatch(): Promise<void> {
    const [pack, batch] = [this.#pack, this.#batch];
    if (!pack || !batch) return;
    this.#batch = undefined;
    const packed = pack.frames.slice(-batch.frameCount);
    await this.#compressions.start(() => {
      const job = this.#compress(pack.ref, packed, batch.pages);
      pack.compressions.push(job);
      return job;
    });
  }

  async #compress(ref: PackRef, frames: readonly PackedFrame[], pages: Batch['pages']): Promise<void> {
    const refs = frames.flatMap(({ bases }) => bases ?? []);
    this.#hasTriedDeltas ||= refs.length > 0;
    const fetched = refs.length > 0 ? await BaseFrames.fetch(this.repository.packs, refs, this.signal) : undefined;
    const input = {
      pages,
      pageCounts: frames.map(({ hashes }) => hashes.length / DIGEST_BYTES),
      compression: this.compression,
      bases: fetched && frames.map(({ bases }) => fetched.of(bases)),
    };
    const output = await runPageJob('compress', input, frames.length * FRAME_PAGES, [pages.buffer]);
    this.#spare.push(Buffer.from(output.pages.buffer));
    for (const [index, frame] of frames.entries()) {
      frame.stored = asBuffer(present(output.stored[index]));
      frame.checksum = output.checksums[index];
      if (isDelta(frame.stored)) {
        ref.hasDeltas = true;
        this.bases.countDelta();
      } else frame.bases = undefined;
    }
  }

  async #closePack(isLast: boolean): Promise<void> {
    const pack = this.#pack;
    if (!pack) return;
    this.#pack = undefined;
    this.bases.endPack();
    pack.ref.frameCount = pack.frames.length;
    pack.ref.digest = packDigest(pack.frames.map(({ digest }) => digest));
    await this.#uploads.start(async () => {
      await Promise.all(pack.compressions);
      const bytes = await joinInTurns(packPieces(pack.frames.splice(0)));
      await this.repository.backend.put(packKey(pack.ref.id), bytes, { signal: this.signal });
      this.storedBytes += bytes.length;
      this.onStored?.(bytes);
      const keys = sampleKeys(pack.hashes.subarray(0, pack.ref.frameCount * FRAME_PAGES * DIGEST_BYTES));
      if (isLast) return void this.#unindexed.push({ ref: pack.ref, keys });
      // Indexed at once, so that a commit which is interrupted and run again does not send it again. Nobody
      // may find a pack that a collector has deleted and a repeated request has put back.
      await this.marker.checkStanding();
      await indexPack(this.repository, pack.ref, keys, this.signal);
    });
  }
}
