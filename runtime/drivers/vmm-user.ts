import { randomInt } from 'node:crypto';
import { chown, stat } from 'node:fs/promises';
import { systemCall } from '../../core/index.js';

/** From a range that neither distributions nor systemd give out. */
const [FIRST_UID, UID_COUNT] = [0x7000_0000, 2 ** 27];
const OWNERS_BLOCK_DEVICE = 0o60600;

const mknod = systemCall<[path: string, mode: number, device: number]>('int mknod(const char *, uint32_t, uint64_t)');

/** The user, and the group, of one VMM. */
export function newVmmUser(): number {
  return FIRST_UID + randomInt(UID_COUNT);
}

/** If the disk is a block device, makes the user a node for it and gives true. udev would undo a change to the host's node. */
export async function giveIfDevice(disk: string, nodePath: string, uid: number): Promise<boolean> {
  const stats = await stat(disk);
  if (!stats.isBlockDevice()) return false;
  mknod(nodePath, OWNERS_BLOCK_DEVICE, stats.rdev);
  await chown(nodePath, uid, uid);
  return true;
}
