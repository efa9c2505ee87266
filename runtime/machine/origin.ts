// What a machine starts from.
import { notFound, present } from '../../core/index.js';
import { type DriveMount, drivePart, type ImageSettings } from '../../formats/index.js';
import type { GuestDrive } from '../agent/index.js';
import { DRIVE_STRIDE_BYTES } from '../block/block-device.js';
import type { LayerFile } from '../block/layer.js';
import type { KernelFiles } from '../kernel/boot-files.js';
import type { ServedSnapshot } from './served-snapshot.js';

/** A disk before the guest has written to it. */
export interface BaseDisk {
  part: string;
  /** Its read-only file on the mount. */
  file: string;
  size: number;
}

/** A foreign disk has neither a snapshot nor a staging file, and a blank has no disk at all. */
export interface Origin {
  /** The root, and then one for each of `drives`. */
  disks: BaseDisk[];
  drives?: DriveMount[] | undefined;
  image?: ImageSettings | undefined;
  /** Where the disks come from. */
  snapshot?: ServedSnapshot;
  stagingFile?: LayerFile;
  /** Whether the kernel of `snapshot`, if it has one, is the one that runs. */
  keepsKernel?: boolean;
  /** Either what the memory is restored from, which is `snapshot` or a blank, or what is booted. */
  memory?: ServedSnapshot;
  bootFiles?: KernelFiles;
}

export function originOf(snapshot: ServedSnapshot, hasDrives = true): Origin {
  if (!snapshot.has('disk'))
    throw notFound('part-not-found', `Snapshot ${snapshot.id} has no disk to boot.`, 'Import it with --disk-file.');
  const drives = hasDrives ? snapshot.details.drives : undefined;
  const disks = ['disk', ...(drives ?? []).map((_, position) => drivePart(position))].map((part) => {
    return { part, file: snapshot.fileOf(part), size: present(snapshot.partSizes[part]) };
  });
  return { disks, drives, image: snapshot.details.image, snapshot };
}

/** What the agent is asked to mount. A snapshot's own memory has its root already. */
export function drivesToMount({ disks, drives = [], snapshot, memory }: Origin): GuestDrive[] {
  const mounts = [{ path: '/', readOnly: false }, ...drives];
  return disks
    .map(({ size }, index) => ({ index, offset: index * DRIVE_STRIDE_BYTES, size, ...present(mounts[index]) }))
    .slice(memory && memory === snapshot ? 1 : 0);
}
