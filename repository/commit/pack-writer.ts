import { asBuffer, DIGEST_BYTES, newNonce, PAGE_BYTES, present, TaskGroup } from '../../core/index.js';
import {
  type Compression,
  encodePack,
  FRAME_BYTES,
  FRAME_PAGES,
  frameDigest,
  type PackRef,
  packDigest,
} from '../../formats/index.js';
import type { Marker } from '../handshake/marker.js';
import { packKey } from '../keys.js';
import { runPageJob, WORKER_COUNT } from '../pages/workers.js';
import type { Repository } from '../repository.js';
import type { KnownPack, PageAddress } from './page-table.js';
import { indexPack, sampleKeys } from './sample-index.js';

/** 32 MiB of pages. Counting frames, not stored bytes, gives a page its address before it is compressed. */
const PACK_FRAMES = 512;
const BATCH_FRAMES = 32;
const CONCURRENT_UPLOADS = 2;

interface OpenPack extends KnownPack {
  frames: Array<{ digest: string; hashes: Buffer; stored: Buffer }>;
  compressions: Array<Promise<void>>;
}

interface OpenFrame {
  memory: ArrayBuffer;
  pageCount: number;
}

/** Gathers new pages into frames and packs, and compresses and uploads them in the background. */
export class PackWriter {
  storedBytes = 0;
  readonly #compressions = new TaskGroup(WORKER_COUNT * 3);
  readonly #uploads = new TaskGroup(CONCURRENT_UPLOADS);
  readonly #unindexed: Array<{ ref: PackRef; keys: string[] }> = [];
  #pack: OpenPack | undefined;
  #frame: OpenFrame | undefined;
  #batch: OpenFrame[] = [];

  constructor(
    private readonly repository: Repository,
    private readonly marker: Marker,
    private readonly signal: AbortSignal | undefined,
    private readonly compression: Compression,
  ) {}

  /** `flush` must be awaited before the next `add` whenever this is true. */
  get mustFlush(): boolean {
    return this.#batch.length >= BATCH_FRAMES || this.#pack?.frames.length === PACK_FRAMES;
  }

  /** Copies page `index` of `pages`. The pack's digest and frame count are filled in when it is closed. */
  add(pages: Buffer, hashes: Buffer, index: number): PageAddress {
    this.#pack ??= {
      ref: { id: newNonce(this.repository.world), digest: '', frameCount: 0 },
      hashes: Buffer.alloc(PACK_FRAMES * FRAME_PAGES * DIGEST_BYTES),
      frames: [],
      compressions: [],
    };
    this.#frame ??= { memory: new ArrayBuffer(FRAME_BYTES), pageCount: 0 };
    const [pack, frame] = [this.#pack, this.#frame];
    const packPage = pack.frames.length * FRAME_PAGES + frame.pageCount;
    pages.copy(
      new Uint8Array(frame.memory),
      frame.pageCount * PAGE_BYTES,
      index * PAGE_BYTES,
      (index + 1) * PAGE_BYTES,
    );
    hashes.copy(pack.hashes, packPage * DIGEST_BYTES, index * DIGEST_BYTES, (index + 1) * DIGEST_BYTES);
    if (++frame.pageCount === FRAME_PAGES) this.endFrame();
    return { pack, packPage };
  }

  /** Called between parts, so that reading one never fetches another's pages. */
  endFrame(): void {
    if (!this.#frame || !this.#pack) return;
    const start = this.#pack.frames.length * FRAME_PAGES * DIGEST_BYTES;
    const hashes = this.#pack.hashes.subarray(start, start + this.#frame.pageCount * DIGEST_BYTES);
    this.#pack.frames.push({ digest: frameDigest(hashes), hashes, stored: Buffer.alloc(0) });
    this.#batch.push(this.#frame);
    this.#frame = undefined;
  }

  async flush(): Promise<void> {
    await this.#compressBatch();
    if (this.#pack?.frames.length === PACK_FRAMES) await this.#closePack(false);
  }

  /** Stores everything. Afterwards every address that was given out has its final pack reference. */
  async finish(): Promise<void> {
    this.endFrame();
    await this.#compressBatch();
    await this.#closePack(true);
    await this.#uploads.finish();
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
    const [pack, batch] = [this.#pack, this.#batch.splice(0)];
    if (!pack || batch.length === 0) return;
    const packed = pack.frames.slice(-batch.length);
    const frames = batch.map(({ memory, pageCount }, index) => ({
      pages: new Uint8Array(memory, 0, pageCount * PAGE_BYTES),
      hashes: new Uint8Array(present(packed[index]).hashes),
    }));
    const memories = batch.map(({ memory }) => memory);
    await this.#compressions.start(() => {
      const job = runPageJob(
        'compress',
        { frames, compression: this.compression },
        frames.length * FRAME_PAGES,
        memories,
      ).then(({ stored }) => {
        for (const [index, frame] of packed.entries()) frame.stored = asBuffer(present(stored[index]));
      });
      pack.compressions.push(job);
      return job;
    });
  }

  async #closePack(isLast: boolean): Promise<void> {
    const pack = this.#pack;
    if (!pack) return;
    this.#pack = undefined;
    pack.ref.frameCount = pack.frames.length;
    pack.ref.digest = packDigest(pack.frames.map(({ digest }) => digest));
    await this.#uploads.start(async () => {
      await Promise.all(pack.compressions);
      const bytes = encodePack(pack.frames.splice(0));
      await this.repository.backend.put(packKey(pack.ref.id), bytes, { signal: this.signal });
      this.storedBytes += bytes.length;
      this.repository.onPackStored?.(bytes);
      const keys = sampleKeys(pack.hashes.subarray(0, pack.ref.frameCount * FRAME_PAGES * DIGEST_BYTES));
      if (isLast) return void this.#unindexed.push({ ref: pack.ref, keys });
      // Indexed at once, so that a commit which is interrupted and run again does not send it again. Nobody
      // may find a pack that a collector has deleted and a repeated request has put back.
      await this.marker.checkStanding();
      await indexPack(this.repository, pack.ref, keys, this.signal);
    });
  }
}
