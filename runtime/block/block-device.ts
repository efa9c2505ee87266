import { TiB } from '../../core/index.js';
import type { Content } from './content.js';
import type { Disk } from './disk.js';

/** The largest part that a snapshot can have. Guests' memory holds both numbers, so they never change. */
export const DRIVE_STRIDE_BYTES = 4 * TiB;
export const MAX_EXTRA_DRIVES = 8;
export const BLOCK_DEVICE_BYTES = (1 + MAX_EXTRA_DRIVES) * DRIVE_STRIDE_BYTES;

/** A VM's disk and extra drives as one device of a fixed size, so that a guest can be booted before they are known. */
export class BlockDevice implements Content {
  readonly size = BLOCK_DEVICE_BYTES;
  readonly disks: Disk[] = [];

  read(offset: number, length: number): Buffer | Promise<Buffer> {
    const { disk, start, roomBytes } = this.#locate(offset);
    if (disk && length <= roomBytes) return disk.read(start, length);
    const firstBytes = roomBytes > 0 ? roomBytes : DRIVE_STRIDE_BYTES - start;
    if (length <= firstBytes) return Buffer.alloc(length);
    const pieces = [this.read(offset, firstBytes), this.read(offset + firstBytes, length - firstBytes)];
    return Promise.all(pieces).then((all) => Buffer.concat(all));
  }

  /** What lies past a disk's end is in no partition, and is dropped. */
  write(offset: number, bytes: Buffer): void | Promise<void> {
    const { disk, start, roomBytes } = this.#locate(offset);
    if (roomBytes > 0) return disk?.write(start, bytes.length > roomBytes ? bytes.subarray(0, roomBytes) : bytes);
  }

  close(): void {
    for (const disk of this.disks) disk.close();
  }

  #locate(offset: number): { disk: Disk | undefined; start: number; roomBytes: number } {
    const [disk, start] = [this.disks[Math.floor(offset / DRIVE_STRIDE_BYTES)], offset % DRIVE_STRIDE_BYTES];
    return { disk, start, roomBytes: (disk?.size ?? 0) - start };
  }
}
