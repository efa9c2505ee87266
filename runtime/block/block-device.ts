import { TiB, type WorkOptions } from '../../core/index.js';
import type { Content } from './content.js';
import type { DeviceLimits } from './device-limits.js';
import type { Disk } from './disk.js';

/** The largest part that a snapshot can have. Guests' memory holds both numbers, so they never change. */
export const DRIVE_STRIDE_BYTES = 4 * TiB;
export const MAX_EXTRA_DRIVES = 8;
/** After the disk and the drives. */
const MODULES_POSITION = 1 + MAX_EXTRA_DRIVES;
export const BLOCK_DEVICE_BYTES = (MODULES_POSITION + 1) * DRIVE_STRIDE_BYTES;

/** A VM's disk, extra drives and modules as one device of a fixed size, so that a guest can be booted before they are known. */
export class BlockDevice implements Content {
  readonly size = BLOCK_DEVICE_BYTES;
  readonly disks: Disk[] = [];
  #modules: Content | undefined;
  /** How much the writes under way will add. */
  #comingBytes = 0;
  #isClosed = false;

  constructor(readonly limits: DeviceLimits) {}

  get writtenBytes(): number {
    return this.disks.reduce((sum, disk) => sum + disk.writtenBytes, 0);
  }

  /** It closes the content, and the one before. */
  useModules(content: Content | undefined): void {
    this.#modules?.close();
    this.#modules = content;
  }

  read(offset: number, length: number, request: WorkOptions = {}): Buffer | Promise<Buffer> {
    return this.limits.pace(length, request)?.then(() => this.#read(offset, length)) ?? this.#read(offset, length);
  }

  /** What lies past a disk's end is in no partition, and is dropped. */
  async write(offset: number, bytes: Buffer, request: WorkOptions): Promise<void> {
    const pacing = this.limits.pace(bytes.length, request);
    if (pacing) await pacing;
    const [disk, start] = [this.disks[Math.floor(offset / DRIVE_STRIDE_BYTES)], offset % DRIVE_STRIDE_BYTES];
    if (!disk || start >= disk.size) return;
    const kept = bytes.subarray(0, disk.size - start);
    const added = (): number => disk.addedBytes(start, kept.length);
    const write = async (): Promise<void> => {
      const addedBytes = added();
      this.#comingBytes += addedBytes;
      await disk.write(start, kept, request).finally(() => {
        this.#comingBytes -= addedBytes;
      });
    };
    await this.limits.withinUpper(() => added() && added() + this.#comingBytes + this.writtenBytes, write, request);
  }

  async allowOverflow(bytes: number): Promise<void> {
    await Promise.all(this.disks.map((disk) => disk.allowOverflow(bytes)));
    this.limits.isLifted = bytes > 0;
  }

  close(): void {
    this.#isClosed = true;
    for (const disk of this.disks) disk.close();
    this.useModules(undefined);
  }

  #read(offset: number, length: number): Buffer | Promise<Buffer> {
    if (this.#isClosed) throw new Error('The disk was closed.');
    const [position, start] = [Math.floor(offset / DRIVE_STRIDE_BYTES), offset % DRIVE_STRIDE_BYTES];
    const disk = position === MODULES_POSITION ? this.#modules : this.disks[position];
    const roomBytes = (disk?.size ?? 0) - start;
    if (disk && length <= roomBytes) return disk.read(start, length);
    const firstBytes = roomBytes > 0 ? roomBytes : DRIVE_STRIDE_BYTES - start;
    if (length <= firstBytes) return Buffer.alloc(length);
    const pieces = [this.#read(offset, firstBytes), this.#read(offset + firstBytes, length - firstBytes)];
    return Promise.all(pieces).then((all) => Buffer.concat(all));
  }
}
