import { existsSync } from 'node:fs';
import { chmod, mkdir, mkdtemp, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { errorMessage, log, makeFolder } from '../../core/index.js';
import { unmountDevice } from '../transport/fuse/device.js';
import { removeLeftDevices } from '../transport/ublk/control.js';
import { lockFolder } from './folder-lock.js';

/** One process's mount point, uppers and VMM folders. None of it is of use once that process has gone. */
export class Workspace implements AsyncDisposable {
  #folders = 0;

  private constructor(
    private readonly path: string,
    private readonly unlock: () => void,
  ) {}

  /** First clears the workspaces of processes that died. */
  static async create(stateDir: string): Promise<Workspace> {
    const root = join(stateDir, 'machines');
    await makeFolder(root);
    // This is what keeps the host's other users from the guests' disks and memory.
    await chmod(root, 0o700);
    await Promise.all((await readdir(root)).map((name) => sweep(join(root, name))));
    for (;;) {
      const path = await mkdtemp(`${root}/`);
      const unlock = lockFolder(path);
      if (!unlock) continue;
      // A QEMU with a user of its own starts inside, and finds its files on the mount by their secret names.
      await Promise.all([chmod(path, 0o711), mkdir(mountPointIn(path))]);
      return new Workspace(path, unlock);
    }
  }

  get mountPoint(): string {
    return mountPointIn(this.path);
  }

  get ublkFolder(): string {
    return ublkFolderIn(this.path);
  }

  get reservePath(): string {
    return join(this.path, 'reserve');
  }

  /** A path that nothing has used. */
  newPath(kind: string): string {
    return join(this.path, `${kind}-${++this.#folders}`);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await removeFolder(this.path);
    } finally {
      this.unlock();
    }
  }
}

export function removeFolder(path: string): Promise<void> {
  // A capture's folder may gain its mark of being synced while it is being removed.
  return rm(path, { recursive: true, force: true, maxRetries: 3 });
}

function mountPointIn(workspace: string): string {
  return join(workspace, 'mount');
}

function ublkFolderIn(workspace: string): string {
  return join(workspace, 'ublk');
}

async function sweep(path: string): Promise<void> {
  let unlock: (() => void) | undefined;
  try {
    unlock = lockFolder(path);
    if (!unlock) return;
    unmountDevice(mountPointIn(path));
    if (existsSync(ublkFolderIn(path))) await removeLeftDevices(ublkFolderIn(path));
    await removeFolder(path);
  } catch (error) {
    log.warn(`What a dead process left in ${path} could not be cleared: ${errorMessage(error)}`);
  } finally {
    unlock?.();
  }
}
