import { closeSync, existsSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { findProgram, type Settings, systemCall, unavailable } from '../../../core/index.js';
import type { IoEngine } from './requests.js';

export const INSTALL_FIRECRACKER =
  'Put firecracker and jailer, 1.15 or later, from https://github.com/firecracker-microvm/firecracker/releases on PATH, or name the first with --firecracker.';

const STATVFS = { bytes: 112, flagsOffset: 72 };
const HARMFUL_MOUNT_FLAGS = { nodev: 4, noexec: 8 };
const statvfs = systemCall<[path: string, status: Buffer]>('int statvfs(const char *, void *)');

export function findFirecracker(settings: Settings): string | undefined {
  const path = settings.firecracker ?? findProgram('firecracker');
  return path !== undefined && existsSync(path) ? realpathSync(path) : undefined;
}

/** The jailer must be of the same release, so the one beside Firecracker comes first. Releases add a suffix to both. */
export function requireJailer(firecracker: string): string {
  const beside = join(dirname(firecracker), `jailer${/firecracker([^/]*)$/.exec(firecracker)?.[1] ?? ''}`);
  const jailer = existsSync(beside) ? beside : findProgram('jailer');
  if (jailer !== undefined) return jailer;
  const hint = `Put it at ${beside}, from the same release. With --jailer off, Firecracker runs as root without one.`;
  throw unavailable('no-jailer', 'Firecracker is installed, but its jailer is not.', hint);
}

/** The jailer puts /dev/kvm and a copy of Firecracker in each jail. Where those cannot be used, all it says is "denied". */
export function checkPlaceForJails(stateDir: string): void {
  let existing = stateDir;
  while (!existsSync(existing)) existing = dirname(existing);
  const status = Buffer.alloc(STATVFS.bytes);
  statvfs(existing, status);
  const flags = status.readUInt32LE(STATVFS.flagsOffset);
  const harmful = Object.entries(HARMFUL_MOUNT_FLAGS).flatMap(([name, bit]) => (flags & bit ? [name] : []));
  if (harmful.length === 0) return;
  throw unavailable(
    'no-jailer',
    `Firecracker cannot be jailed in ${stateDir}, which is mounted ${harmful.join(' and ')}.`,
    'Remount it with dev and exec, or set SNAPYARD_HOME to a folder on another file system.',
  );
}

const SYS_IO_URING_SETUP = 425;
const IO_URING_SWITCH = '/proc/sys/kernel/io_uring_disabled';
const setUpRing = systemCall<[call: number, entries: 1, parameters: Buffer]>('long syscall(long, long, void *)');

/** Containers often forbid io_uring, and a host may keep it from a jail's user. */
export function chooseIoEngine({ firecrackerIo }: Settings): IoEngine {
  if (firecrackerIo) return firecrackerIo === 'async' ? 'Async' : 'Sync';
  if (existsSync(IO_URING_SWITCH) && Number(readFileSync(IO_URING_SWITCH, 'latin1')) !== 0) return 'Sync';
  try {
    closeSync(setUpRing(SYS_IO_URING_SETUP, 1, Buffer.alloc(120)));
    return 'Async';
  } catch {
    return 'Sync';
  }
}
