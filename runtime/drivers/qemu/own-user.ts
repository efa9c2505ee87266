// As root, each QEMU runs as a user of its own, who can reach nothing of the node's but its own files.
import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { chmod, chown, link, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import { missingCapabilities } from '../../system/capabilities.js';
import { giveIfDevice, newVmmUser } from '../vmm-user.js';

const [GROUP_READS_AND_WRITES, OTHERS_RUN] = [0o060, 0o001];
const USER_MAP = '/proc/self/uid_map';

/** Why QEMU has to stay root, or undefined when it need not. */
export function whyQemuStaysRoot(qemu: string, usesKvm: boolean): string | undefined {
  // A capture reads its memory.
  const missing = missingCapabilities('SETUID', 'SETGID', 'CHOWN', 'KILL', 'SYS_PTRACE');
  if (missing.length > 0) return `this process lacks ${missing.join(' and ')}`;
  if (!mapsEveryUser()) return 'this user namespace has few users';
  if (usesKvm && (statSync('/dev/kvm').mode & GROUP_READS_AND_WRITES) !== GROUP_READS_AND_WRITES)
    return 'only root may open /dev/kvm';
  for (let path = realpathSync(qemu); path !== '/'; path = dirname(path))
    if (!(statSync(path).mode & OTHERS_RUN)) return `other users cannot use ${path}`;
  return undefined;
}

function mapsEveryUser(): boolean {
  return !existsSync(USER_MAP) || readFileSync(USER_MAP, 'latin1').includes(String(2 ** 32 - 1));
}

/** Who one QEMU runs as, and the paths by which it finds its files. */
export class QemuUser {
  /** Undefined when it runs as this process does. */
  readonly uid: number | undefined;

  constructor(
    private readonly workDir: string,
    isOwn: boolean,
  ) {
    this.uid = isOwn ? newVmmUser() : undefined;
  }

  /** The folder stays root's, so that it cannot put other files in the place of those that it is given. */
  async enter(): Promise<void> {
    if (this.uid !== undefined) await chmod(this.workDir, 0o711);
  }

  /** It starts in its folder, and so need not pass through those above the node's workspace, which are closed to it. */
  pathTo(file: string): string {
    return this.uid === undefined ? resolve(file) : relative(this.workDir, file);
  }

  async disk(path: string): Promise<{ filename: string; isDevice: boolean }> {
    if (this.uid === undefined) return { filename: resolve(path), isDevice: (await stat(path)).isBlockDevice() };
    const isDevice = await giveIfDevice(path, join(this.workDir, 'disk'), this.uid);
    return { filename: isDevice ? 'disk' : this.pathTo(path), isDevice };
  }

  /** Has it write a new file, on the file system of its folder. */
  async write(file: string, write: (path: string) => Promise<unknown>): Promise<void> {
    if (this.uid === undefined) return void (await write(resolve(file)));
    const own = join(this.workDir, 'output');
    await writeFile(file, '', { mode: 0o600 });
    await link(file, own);
    try {
      await chown(own, this.uid, this.uid);
      await write('output');
    } finally {
      await rm(own);
    }
  }
}
