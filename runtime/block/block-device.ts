import { TiB } from '../../core/index.js';
import type { Content } from './content.js';
import type { Disk } from './disk.js';

/** The largest part that a snapshot can have. Guests' memory holds both numbers, so they never change. */
export const DRIVE_STRIDE_BYTES = 4 * TiB;
export const MAX_EXTRA_DRIVES = 8;
/** After the disk and the drives. */
const MODULES_POSITION = 1 + MAX_EXTRA_DRIVES;
const BLOCK_DEVICE_BYTES = (MODULES_POSITION + 1) * DRIVE_STRIDE_BYTES;

/** A VM's disk, extra drives and modules as one device of a fixed size, so that a guest can be booted before they are known. */
export class BlockDevice implements Content {
  readonly size = BLOCK_DEVICE_BYTES;
  readonly disks: Disk[] = [];
  #modules: Content | undefined;

  /** It closes the content, and the one before. */
  useModules(content: Content | undefined): void {
    this.#modules?.close();
    this.#modules = content;
  }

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
    if (roomBytes > 0) return disk?.write?.(start, bytes.length > roomBytes ? bytes.subarray(0, roomBytes) : bytes);
  }

  close(): void {
    for (const disk of this.disks) disk.close();
    this.useModules(undefined);
  }

  #locate(offset: number): { disk: Content | undefined; start: number; roomBytes: number } {
    const [position, start] = [Math.floor(offset / DRIVE_STRIDE_BYTES), offset % DRIVE_STRIDE_BYTES];
    const disk = position === MODULES_POSITION ? this.#modules : this.disks[position];
    return { disk, start, roomBytes: (disk?.size ?? 0) - start };
  }
}
