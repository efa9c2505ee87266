import { open } from 'node:fs/promises';
import { freemem } from 'node:os';
import { type ByteRange, GiB, joinRange, koffi, MiB, PAGE_BYTES } from '../../../core/index.js';
import { backgroundCall } from '../../system/background-call.js';
import { createSparseFile, inBatches, totalBytes, writeRanges } from '../../system/write-ranges.js';

// The top byte of a page's entry in /proc/PID/pagemap.
const [PRESENT, SWAPPED, FILE_BACKED] = [0x80, 0x40, 0x20];
const ENTRY_BYTES = 8;
const SCAN_BYTES = GiB;
const MAX_IOVECS = 1024;
const SPARE_BYTES = 4 * MiB;

/** The guest's memory inside QEMU's address space. */
export interface GuestMemory {
  pid: number;
  address: number;
  sizeBytes: number;
}

/** Memory is a private mapping, so the pages that the guest has written are those that are no longer the file's. */
async function findDirtyRanges({ pid, address, sizeBytes }: GuestMemory): Promise<ByteRange[]> {
  await using pagemap = await open(`/proc/${pid}/pagemap`);
  const entries = Buffer.allocUnsafe((Math.min(sizeBytes, SCAN_BYTES) / PAGE_BYTES) * ENTRY_BYTES);
  const ranges: ByteRange[] = [];
  for (let offset = 0; offset < sizeBytes; ) {
    const wanted = Math.min(entries.length, ((sizeBytes - offset) / PAGE_BYTES) * ENTRY_BYTES);
    const { bytesRead } = await pagemap.read(entries, 0, wanted, ((address + offset) / PAGE_BYTES) * ENTRY_BYTES);
    if (bytesRead === 0) throw new Error('its memory has gone');
    for (let at = ENTRY_BYTES - 1; at < bytesRead; at += ENTRY_BYTES, offset += PAGE_BYTES) {
      const flags = entries[at] ?? 0;
      if ((flags & (PRESENT | SWAPPED)) === 0 || (flags & FILE_BACKED) !== 0) continue;
      joinRange(ranges, offset, PAGE_BYTES);
    }
  }
  return ranges;
}

const readVectors = backgroundCall<
  [pid: number, to: BigUint64Array, one: 1, from: BigUint64Array, count: number, flags: 0]
>('int64_t process_vm_readv(int, void *, unsigned long, void *, unsigned long, unsigned long)');

/** Copies ranges one after the other into `target`, off the main thread. */
async function readRanges(memory: GuestMemory, ranges: readonly ByteRange[], target: Buffer): Promise<void> {
  let position = 0;
  for (const batch of inBatches(ranges, GiB, MAX_IOVECS)) {
    const length = totalBytes(batch);
    const to = BigUint64Array.of(koffi().address(target.subarray(position, position + length)), BigInt(length));
    const from = BigUint64Array.from(
      batch.flatMap((range) => [memory.address + range.offset, range.length]),
      BigInt,
    );
    const copied = await readVectors(memory.pid, to, 1, from, batch.length, 0);
    if (copied !== length)
      throw new Error('its memory could not be read: it has ended, or this process may not trace its children');
    position += length;
  }
}

/**
 * Copies dirty pages to a sparse file. While the guest is stopped they go only to a buffer whose pages
 * already exist, which is several times faster than to a file.
 */
export class DirtyMemoryCopy {
  #ranges: ByteRange[] = [];
  #buffered: ByteRange[] = [];

  private constructor(
    private readonly memory: GuestMemory,
    private readonly path: string,
    private readonly buffer: Buffer,
  ) {}

  static async prepare(memory: GuestMemory, path: string, isUrgent: boolean): Promise<DirtyMemoryCopy> {
    await createSparseFile(path, memory.sizeBytes);
    const expected = isUrgent ? await findDirtyRanges(memory) : [];
    const affordableBytes = Math.min(2 * GiB, Math.floor(freemem() / 4 / MiB) * MiB);
    const buffer = Buffer.allocUnsafeSlow(Math.min(totalBytes(expected), affordableBytes) + SPARE_BYTES);
    const [firstBatch = []] = inBatches(expected, buffer.length);
    await readRanges(memory, firstBatch, buffer);
    return new DirtyMemoryCopy(memory, path, buffer);
  }

  /** The guest must be stopped. */
  async take(): Promise<void> {
    this.#ranges = await findDirtyRanges(this.memory);
    // What does not fit is written out first, so that a full buffer is left for after the resume.
    const overflowBytes = Math.max(0, totalBytes(this.#ranges) - this.buffer.length);
    const [overflow, rest] = splitAt(this.#ranges, overflowBytes);
    for (const batch of [...inBatches(overflow, this.buffer.length), rest]) {
      await this.#flush();
      await readRanges(this.memory, batch, this.buffer);
      this.#buffered = batch;
    }
  }

  async finish(): Promise<ByteRange[]> {
    await this.#flush();
    return this.#ranges;
  }

  async #flush(): Promise<void> {
    if (this.#buffered.length === 0) return;
    let position = 0;
    await writeRanges(this.path, this.#buffered.splice(0), ({ length }) => {
      position += length;
      return this.buffer.subarray(position - length, position);
    });
  }
}

function splitAt(ranges: readonly ByteRange[], bytes: number): [before: ByteRange[], after: ByteRange[]] {
  const [before, after]: [ByteRange[], ByteRange[]] = [[], []];
  let leftBytes = bytes;
  for (const { offset, length } of ranges) {
    const taken = Math.min(leftBytes, length);
    if (taken > 0) before.push({ offset, length: taken });
    if (taken < length) after.push({ offset: offset + taken, length: length - taken });
    leftBytes -= taken;
  }
  return [before, after];
}
