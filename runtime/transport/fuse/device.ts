// Attaches /dev/fuse to a folder, and takes it off again.
import { spawnSync } from 'node:child_process';
import { closeSync, constants, openSync } from 'node:fs';
import { errorCode, errorMessage, findProgram, koffi, log, systemCall, unavailable } from '../../../core/index.js';
import { fcntl } from '../../system/fcntl.js';
import { openSocketPair } from '../../system/socket-pair.js';

const mount = systemCall<[source: string, target: string, type: string, flags: number, options: string]>(
  'int mount(const char *, const char *, const char *, unsigned long, const char *)',
);
const umount2 = systemCall<[target: string, flags: number]>('int umount2(const char *, int)');
const recvmsg = systemCall<[fd: number, header: Buffer, flags: number]>('int64_t recvmsg(int, void *, int)');

const [MS_NOSUID, MS_NODEV, MS_NOATIME] = [2, 4, 1024];
const [MNT_FORCE, MNT_DETACH, UMOUNT_NOFOLLOW] = [1, 2, 8];
const F_SETFL = 4;
const [MSG_DONTWAIT, MSG_CMSG_CLOEXEC] = [0x40, 0x40000000];

const isRoot = (): boolean => process.getuid?.() === 0;

/** Mounts an empty connection on `directory`, and gives the descriptor that serves it. */
export function mountDevice(directory: string, allowsOthers: boolean): number {
  const shared = allowsOthers ? ['allow_other'] : [];
  try {
    const fd = isRoot() ? mountDirectly(directory, shared) : mountWithFusermount(directory, shared);
    fcntl(fd, F_SETFL, constants.O_NONBLOCK);
    return fd;
  } catch (error) {
    throw unavailable(
      'no-fuse',
      `${directory} could not be mounted: ${errorMessage(error)}`,
      'FUSE needs /dev/fuse, and either root or the fuse3 package. snapyard doctor says what is missing.',
      error,
    );
  }
}

function mountDirectly(directory: string, options: string[]): number {
  const fd = openSync('/dev/fuse', 'r+');
  const all = [`fd=${fd}`, 'rootmode=40000', 'user_id=0', `group_id=${process.getgid?.()}`, ...options];
  try {
    mount('snapyard', directory, 'fuse.snapyard', MS_NOSUID | MS_NODEV | MS_NOATIME, all.join(','));
    return fd;
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

function mountWithFusermount(directory: string, options: string[]): number {
  const [ours, theirs] = openSocketPair();
  try {
    const all = ['fsname=snapyard', 'subtype=snapyard', 'noatime', ...options];
    fusermount(['-o', all.join(','), '--', directory], theirs);
    return receiveDescriptor(ours);
  } finally {
    closeSync(ours);
    closeSync(theirs);
  }
}

function fusermount(args: string[], socket: number | 'ignore' = 'ignore'): void {
  const program = findProgram('fusermount3');
  if (!program) throw new Error('fusermount3 is not installed.');
  const env = { ...process.env, _FUSE_COMMFD: '3' };
  const { status, stderr } = spawnSync(program, args, { stdio: ['ignore', 'ignore', 'pipe', socket], env });
  if (status !== 0) throw new Error(String(stderr).trim());
}

/** Takes one SCM_RIGHTS message. The offsets are those of a 64-bit `struct msghdr`. */
function receiveDescriptor(socket: number): number {
  const memory = Buffer.alloc(128);
  const [vectorAt, controlAt, dataAt] = [56, 72, 96];
  const address = (at: number): bigint => koffi().address(memory) + BigInt(at);
  const words = [0n, 0n, address(vectorAt), 1n, address(controlAt), 24n, 0n, address(dataAt), 1n];
  for (const [index, word] of words.entries()) memory.writeBigUInt64LE(word, index * 8);
  recvmsg(socket, memory, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (memory.readUInt32LE(controlAt) === 0) throw new Error('fusermount3 sent no descriptor.');
  return memory.readInt32LE(controlAt + 16);
}

/** Detaches a mount even when it is busy or its server is dead. A folder with no mount is left alone. */
export function unmountDevice(directory: string): void {
  try {
    if (isRoot()) umount2(directory, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW);
    else fusermount(['-u', '-z', '--', directory]);
  } catch (error) {
    if (isRoot() && !['EINVAL', 'ENOENT'].includes(errorCode(error) ?? '')) throw error;
    // fusermount3 fails alike for a folder with no mount and for any other cause.
    log.debug(`${directory} was not unmounted: ${errorMessage(error)}`);
  }
}
