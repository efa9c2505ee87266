import { KiB } from '../../core/index.js';
import {
  ENTRY_BYTES,
  type Extent,
  encodeIndex,
  MAX_EXTENT_BYTES,
  MAX_LAYER_ENTRIES,
  SECTOR_BYTES,
} from './lsmt-index.js';
import { encodeLsmtRecord, type LayerIdentity, LSMT_RECORD_BYTES } from './lsmt-record.js';
import { encodeWrapper, WRAPPER_HEAD_BYTES } from './tar-wrapper.js';
import { ZFileEncoder } from './zfile-encoder.js';
import { ZFILE_RECORD_BYTES, type ZFileOptions } from './zfile-record.js';

/** overlaybd's own defaults, which every version of it reads. */
const DEFAULT_ZFILE_OPTIONS: ZFileOptions = { compression: 'lz4', blockBytes: 4 * KiB, hasBlockCrcs: true };
const HEAD_BYTES = WRAPPER_HEAD_BYTES + ZFILE_RECORD_BYTES;

export type WriteAt = (bytes: Buffer, position: number) => Promise<unknown>;

/** Writes one finished layer blob: an LSMT file, in a ZFile, in a tar. Await each call before the next. */
export class OverlaybdLayerWriter {
  readonly #zfile: ZFileEncoder;
  readonly #extents: Extent[] = [];
  readonly #unwritten: Buffer[];
  #lsmtBytes = LSMT_RECORD_BYTES;
  #blobBytes = HEAD_BYTES;

  constructor(
    private readonly writeAt: WriteAt,
    private readonly identity: LayerIdentity,
    options = DEFAULT_ZFILE_OPTIONS,
  ) {
    this.#zfile = new ZFileEncoder(options);
    this.#unwritten = [this.#zfile.push(encodeLsmtRecord(identity))];
  }

  get dataBytes(): number {
    return this.#lsmtBytes - LSMT_RECORD_BYTES;
  }

  /** Whether the index can take `bytes` more. What it cannot goes into another layer. */
  hasRoomFor(bytes: number): boolean {
    return this.#extents.length + Math.ceil(bytes / MAX_EXTENT_BYTES) <= MAX_LAYER_ENTRIES;
  }

  /** Stores whole sectors, past all that came before. */
  async write(offset: number, bytes: Buffer): Promise<void> {
    const last = this.#extents.at(-1);
    const lastEnd = last ? last.offset + last.length : 0;
    if (offset < lastEnd || offset % SECTOR_BYTES !== 0 || bytes.length % SECTOR_BYTES !== 0) {
      throw new RangeError('A layer takes whole sectors, in order.');
    }
    let at = 0;
    if (last && offset === lastEnd) {
      at = Math.min(bytes.length, MAX_EXTENT_BYTES - last.length);
      last.length += at;
    }
    for (; at < bytes.length; at += MAX_EXTENT_BYTES) {
      const length = Math.min(MAX_EXTENT_BYTES, bytes.length - at);
      this.#extents.push({ offset: offset + at, length, position: this.#lsmtBytes + at, isZeroed: false });
    }
    this.#lsmtBytes += bytes.length;
    this.#unwritten.push(this.#zfile.push(bytes));
    await this.#flush();
  }

  /** Returns the size of the blob. */
  async finish(): Promise<number> {
    const index = encodeIndex(this.#extents);
    const place = { indexOffset: this.#lsmtBytes, entryCount: index.length / ENTRY_BYTES };
    this.#unwritten.push(this.#zfile.push(Buffer.concat([index, encodeLsmtRecord(this.identity, place)])));
    const zfile = this.#zfile.finish();
    this.#unwritten.push(zfile.tail);
    await this.#flush();
    const wrapper = encodeWrapper(this.#blobBytes - WRAPPER_HEAD_BYTES);
    await this.writeAt(wrapper.tail, this.#blobBytes);
    await this.writeAt(Buffer.concat([wrapper.head, zfile.header]), 0);
    return this.#blobBytes + wrapper.tail.length;
  }

  async #flush(): Promise<void> {
    const bytes = Buffer.concat(this.#unwritten.splice(0));
    await this.writeAt(bytes, this.#blobBytes);
    this.#blobBytes += bytes.length;
  }
}
