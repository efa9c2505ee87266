// What /proc says of this process's own descendants. No other process is ever looked at, or signalled.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { errorCode, systemCall } from '../core/index.js';

const PR_SET_CHILD_SUBREAPER = 36;
/** A process keeps so many of the cache's files open, the ones that it used last. */
const OPEN_EXTENTS = 64;

export interface Descendant {
  pid: number;
  command: string;
}

/** Makes orphans this process's children, so that one which is leaked stays in sight. */
export function adoptOrphans(): void {
  systemCall<[option: number, value: number]>('int prctl(int, unsigned long)')(PR_SET_CHILD_SUBREAPER, 1);
}

function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (['ENOENT', 'ESRCH'].includes(errorCode(error) ?? '')) return undefined;
    throw error;
  }
}

function readProc(pid: number, file: string): string {
  return unlessGone(() => readFileSync(`/proc/${pid}/${file}`, 'utf8')) ?? '';
}

/** Zombies hold nothing, and are left out. */
export function descendantsOf(parent: number): Descendant[] {
  const threads = unlessGone(() => readdirSync(`/proc/${parent}/task`)) ?? [];
  const children = threads.flatMap((thread) => readProc(parent, `task/${thread}/children`).match(/\d+/g) ?? []);
  return children.map(Number).flatMap((pid) => {
    const status = readProc(pid, 'status');
    if (status === '' || (/^State:\tZ/m.test(status) && /^Threads:\t1$/m.test(status))) return [];
    return [{ pid, command: readProc(pid, 'cmdline').replaceAll('\0', ' ') }, ...descendantsOf(pid)];
  });
}

export function vmmsOf(parent: number): Descendant[] {
  return descendantsOf(parent).filter(({ command }) => /^\S*(qemu-system|firecracker)/.test(command));
}

export function mountProcessesOf(parent: number): Descendant[] {
  return descendantsOf(parent).filter(({ command }) => command.includes('mount.process'));
}

/** An id whose process has ended may be a stranger's by now. */
export function kill(pid: number): boolean {
  if (!descendantsOf(process.pid).some((descendant) => descendant.pid === pid)) return false;
  return unlessGone(() => process.kill(pid, 'SIGKILL')) ?? false;
}

/** Now, or with `VmHWM` at its peak. */
export function residentMiB(pid: number, field: 'VmRSS' | 'VmHWM' = 'VmRSS'): number {
  return Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(readProc(pid, 'status'))?.[1]) / 1024;
}

/** What each descriptor is open on. */
export function descriptorsOf(pid: number): string[] {
  return readdirSync(`/proc/${pid}/fd`).flatMap((fd) => unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) ?? []);
}

/** Those that could be a leak. A cache that grows opens more of its files, up to a bound. */
export function heldDescriptorsOf(pid: number): string[] {
  const all = descriptorsOf(pid);
  const isExtent = (path: string): boolean => path.includes('/extents/');
  return [...all.filter((path) => !isExtent(path)), ...all.filter(isExtent).slice(OPEN_EXTENTS)];
}

/** Its share of the memory that it maps. */
export function proportionalMiB(pid: number): number {
  return Number(/^Pss:\s+(\d+)/m.exec(readProc(pid, 'smaps_rollup'))?.[1]) / 1024;
}

export function proportionalTreeMiB(root: number): number {
  return descendantsOf(root).reduce((sum, { pid }) => sum + proportionalMiB(pid), proportionalMiB(root));
}
