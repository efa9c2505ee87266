import { once } from 'node:events';
import { fchownSync, openSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { MessageChannel, Worker } from 'node:worker_threads';
import { entryPoint } from '../../../core/index.js';
import type { TapNetwork } from '../../network/guest-network.js';
import type { SpawnOptions } from '../driver.js';
import { giveIfDevice, newVmmUser } from '../vmm-user.js';
import { type Confinement, FIRECRACKER_FLAGS } from './confinement.js';
import { MAX_STATE_BYTES, type StagedFile } from './diff-staging.js';
import type { JailMounts } from './jail-mounts.worker.js';

const JAIL_ID = 'vm';

let mounter: Worker | undefined;

async function mountInJail(mounts: JailMounts): Promise<void> {
  if (mounter === undefined) {
    mounter = new Worker(entryPoint('jail-mounts.worker'), { execArgv: [], trackUnmanagedFds: false });
    mounter.unref();
  }
  const { port1: replies, port2: replyPort } = new MessageChannel();
  mounter.postMessage({ mounts, replyPort }, [replyPort]);
  const [failure] = await once(replies, 'message');
  replies.close();
  if (failure) throw new Error(`files could not be mounted in its jail: ${failure}`);
}

/** `firecracker` is a real path, since the jailer names the jail after it. */
export function jailed(jailer: string, firecracker: string, options: SpawnOptions, network: TapNetwork): Confinement {
  const uid = newVmmUser();
  const workDir = resolve(options.workDir);
  const folder = join(workDir, basename(firecracker), JAIL_ID, 'root');
  network.giveTapTo(uid);
  return {
    command: [
      jailer,
      ...['--id', JAIL_ID, '--exec-file', firecracker, '--chroot-base-dir', workDir],
      ...['--uid', String(uid), '--gid', String(uid), '--', ...FIRECRACKER_FLAGS],
    ],
    folder,
    provide: async (pid, files) => {
      const hasDevice = files.disk !== undefined && (await giveIfDevice(files.disk, join(folder, 'disk'), uid));
      const all = Object.entries(files).map(([name, path]) => ({
        name,
        path: resolve(path),
        isWritable: name === 'disk',
      }));
      await mountInJail({ pid, files: all.filter(({ isWritable }) => !(isWritable && hasDevice)) });
    },
    createStagedFiles: async (pid) => {
      const tmpfs = { name: 'staging', sizeBytes: options.memoryBytes + MAX_STATE_BYTES };
      await mountInJail({ pid, files: [], tmpfs });
      // The folder stays root's, so Firecracker can write to these files but not put others in their place.
      const stagedFile = (name: string): StagedFile => {
        const fd = openSync(`/proc/${pid}/root/${tmpfs.name}/${name}`, 'wx+', 0o600);
        fchownSync(fd, uid, uid);
        return { fd, path: `${tmpfs.name}/${name}` };
      };
      return [stagedFile('state'), stagedFile('memory')];
    },
  };
}
