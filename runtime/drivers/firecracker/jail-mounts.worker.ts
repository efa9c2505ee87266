// Mounts files inside running jails. Made from within, the mounts never show on the host and end with the jail.
// Only a thread with a root folder of its own may enter a mount namespace, hence this worker.
import { closeSync, mkdirSync, openSync, writeFileSync } from 'node:fs';
import { type MessagePort, parentPort } from 'node:worker_threads';
import { errorMessage, systemCall } from '../../../core/index.js';

export interface JailMounts {
  pid: number;
  files: Array<{ name: string; path: string; isWritable: boolean }>;
  tmpfs?: { name: string; sizeBytes: number };
}

const [CLONE_FS, CLONE_NEWNS] = [0x200, 0x20000];
const [SYS_OPEN_TREE, SYS_MOVE_MOUNT] = [428, 429];
const [AT_FDCWD, CLONE_TREE_CLOEXEC, MOVE_MOUNT_F_EMPTY_PATH] = [-100, 0o2000001, 4];
const [MS_RDONLY, MS_NOSUID_NODEV_NOEXEC, MS_REMOUNT_BIND] = [1, 0xe, 0x1020];

const unshare = systemCall<[flags: number]>('int unshare(int)');
const setns = systemCall<[fd: number, type: number]>('int setns(int, int)');
const mount = systemCall<[source: string, target: string, type: string, flags: number, options: string]>(
  'int mount(const char *, const char *, const char *, unsigned long, const char *)',
);
// C libraries have had wrappers for these two only since 2022.
const openTree = systemCall<[call: number, at: number, path: string, flags: number]>(
  'long syscall(long, long, const char *, long)',
);
const moveMount = systemCall<[call: number, from: number, empty: '', at: number, path: string, flags: number]>(
  'long syscall(long, long, const char *, long, const char *, long)',
);

function mountAll({ pid, files, tmpfs }: JailMounts, home: number): void {
  const opened: number[] = [];
  const keep = (fd: number): number => {
    opened.push(fd);
    return fd;
  };
  try {
    const trees = files.map((file) => ({
      ...file,
      fd: keep(openTree(SYS_OPEN_TREE, AT_FDCWD, file.path, CLONE_TREE_CLOEXEC)),
    }));
    setns(keep(openSync(`/proc/${pid}/ns/mnt`, 'r')), CLONE_NEWNS);
    for (const { name, fd, isWritable } of trees) {
      writeFileSync(name, '', { flag: 'wx' });
      moveMount(SYS_MOVE_MOUNT, fd, '', AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH);
      mount('', name, '', MS_REMOUNT_BIND | MS_NOSUID_NODEV_NOEXEC | (isWritable ? 0 : MS_RDONLY), '');
    }
    if (tmpfs) {
      mkdirSync(tmpfs.name);
      mount('tmpfs', tmpfs.name, 'tmpfs', MS_NOSUID_NODEV_NOEXEC, `size=${tmpfs.sizeBytes},mode=711`);
    }
  } finally {
    setns(home, CLONE_NEWNS);
    for (const fd of opened) closeSync(fd);
  }
}

let home: number | undefined;

parentPort?.on('message', ({ mounts, replyPort }: { mounts: JailMounts; replyPort: MessagePort }) => {
  try {
    unshare(CLONE_FS);
    home ??= openSync('/proc/thread-self/ns/mnt', 'r');
    mountAll(mounts, home);
    replyPort.postMessage(undefined);
  } catch (error) {
    replyPort.postMessage(errorMessage(error));
  }
});
