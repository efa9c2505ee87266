// The serving process's side of a mount.

import type { ServedFiles } from '../block/served-files.js';
import { type Attachment, type BlockOptions, type OpenStorage, serveBlocks } from '../block/service.js';
import { FIRST_INHERITED_FD } from '../block/serving-process.js';
import { Session } from './fuse/session.js';
import { UblkDevices } from './ublk/devices.js';

export interface MountOptions extends BlockOptions {
  directory: string;
  allowsOthers: boolean;
  /** Other users may then open only the files whose names they were told. */
  hidesNames?: boolean | undefined;
  readAheadBytes: number;
  /** With this empty folder, each VM's disks are a ublk device, to which the folder holds a link. */
  ublkFolder?: string | undefined;
}

function attach(files: ServedFiles, options: MountOptions, onUnmounted: () => void): Attachment {
  const devices = options.ublkFolder === undefined ? undefined : new UblkDevices(options.ublkFolder, files);
  const session = new Session(
    files,
    { ...options, descriptors: [FIRST_INHERITED_FD, FIRST_INHERITED_FD + 1, FIRST_INHERITED_FD + 2] },
    onUnmounted,
  );
  return {
    devices,
    async [Symbol.asyncDispose](): Promise<void> {
      session[Symbol.dispose]();
      await devices?.[Symbol.asyncDispose]();
    },
  };
}

/** Makes this process serve one mount for its parent. */
export function serveMount(openStorage: OpenStorage): void {
  serveBlocks(attach, openStorage);
}
