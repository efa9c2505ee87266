import { badInput, errorCode, shortened } from '../../core/index.js';
import type { Connection } from './connection.js';

const SECTOR_BYTES = 512;
/** What the kernel says of a partition that it cannot make, or that holds no ext4 that it can read. */
const NOT_EXT4 = ['EINVAL', 'EBUSY', 'EUCLEAN', 'EBADMSG'];

/** A stretch of the guest's block device, and where it is mounted. The first is the root. */
export interface GuestDrive {
  index: number;
  offset: number;
  size: number;
  path: string;
  readOnly: boolean;
}

export async function mountDrive(connection: Connection, drive: GuestDrive): Promise<void> {
  const { index, offset, size, readOnly, path } = drive;
  const fields = [index, BigInt(offset), BigInt(size - (size % SECTOR_BYTES)), readOnly, path];
  const what = index === 0 ? 'disk' : `drive for ${JSON.stringify(shortened(path))}`;
  try {
    await connection.call({ name: 'mountDrive', fields, action: `mount the ${what}`, timeoutMs: Infinity });
  } catch (error) {
    if (!NOT_EXT4.includes(errorCode(error) ?? '')) throw error;
    const hint = 'Give a bare ext4 file system, with no partition table. snapyard build makes one from an image.';
    throw badInput('not-ext4', `The ${what} holds no ext4 file system that the guest can mount.`, hint);
  }
}
