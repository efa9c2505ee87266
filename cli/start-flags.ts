// The flags that the commands which start a guest share.
import type { Command } from 'commander';
import { badInput, parseInteger, parseReference, parseSize, shortened } from '../core/index.js';

interface DriveFlag {
  ref: string;
  path: string;
  readOnly: boolean;
}

export interface StartFlags {
  image?: string;
  boot?: boolean;
  cpus?: number;
  memory?: number;
  diskSize?: number;
  drive?: DriveFlag[];
}

export function addStartFlags(command: Command): Command {
  return command
    .option('--image <SOURCE>', 'start from an image, as build names one; its disk is built on first use')
    .option('--boot', 'boot afresh from the disk, even when the snapshot has memory')
    .option('--cpus <N>', 'CPUs, for a boot', (text) => parseInteger(text, 1))
    .option('--memory <SIZE>', 'memory, for a boot', parseSize)
    .option('--disk-size <SIZE>', 'the size of the disk, for a boot', parseSize)
    .option('--drive <REF:PATH[:ro]>', "mount another snapshot's disk; may be repeated", addDrive);
}

export interface StartupFlags {
  init?: string;
  startEntrypoint?: boolean;
}

/** `build` and `sandbox create` share these. */
export function addStartupFlags(command: Command): Command {
  return command
    .option('--init <PATH>', "boot with the image's own init as process 1, such as /sbin/init")
    .option('--start-entrypoint', "boot, and leave the image's ENTRYPOINT and CMD running");
}

function addDrive(text: string, earlier: DriveFlag[] = []): DriveFlag[] {
  const [, ref, path, mode] = /^(.+?):(\/.*?)(?::(ro|rw))?$/s.exec(text) ?? [];
  if (!ref || !path) {
    const hint = 'Give a snapshot and an absolute path, such as squad:v2:/data or squad:/data:ro.';
    throw badInput('bad-drive', `${JSON.stringify(shortened(text))} is not a drive.`, hint);
  }
  parseReference(ref);
  return [...earlier, { ref, path, readOnly: mode === 'ro' }];
}

export function missingSource(): never {
  throw badInput('bad-usage', "missing required argument 'REF'", 'Name a snapshot, or an image with --image.');
}
