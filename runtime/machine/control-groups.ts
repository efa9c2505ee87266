// A control group for each VMM, under one for them all, inside the group that this process was started in.
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { mkdir, rmdir, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { Cleanup, errorMessage, ignoring, log, logFailure, MiB, present } from '../../core/index.js';
import type { MachineSize } from '../drivers/driver.js';
import { type Controller, groupsOf, type Membership, ownMembership, readGroupFile } from '../system/own-groups.js';
import { lockFolder } from './folder-lock.js';

const CONTROLLERS: Controller[] = ['cpu', 'memory', 'pids'];
const PREFIX = 'snapyard-vms-';
/** In version 2 a group has either processes or limited groups in it, so the daemon moves into this one. */
const DAEMON_GROUP = 'snapyard-daemon';
const PERIOD_MICROSECONDS = 100_000;
/** Beside the guest's memory a VMM has its own, page tables, and under emulation the code that it has translated. */
const OVERHEAD = { bytes: 384 * MiB, share: 1 / 64 };
/** Its CPUs and its pool of threads for the disk, with room to spare. */
const MAX_THREADS = 256;

type Parents = Map<Controller, { version: 1 | 2; folder: string }>;

/** One VMM's. Dispose of it once that has gone. */
export class ControlGroup implements AsyncDisposable {
  readonly #folders: string[];
  #joined: Promise<void> | undefined;

  constructor(
    private readonly parents: Parents,
    private readonly name: string,
  ) {
    this.#folders = [...new Set([...parents.values()].map(({ folder }) => join(folder, name)))];
  }

  /** It happens once. The kernel takes milliseconds over it, so a VMM joins while it waits or loads. */
  add(pid: number, { memoryBytes }: MachineSize, memoryCopies: number): Promise<void> {
    const mostBytes = Math.ceil(memoryBytes * (memoryCopies + OVERHEAD.share) + OVERHEAD.bytes);
    const add = async (): Promise<void> => {
      for (const folder of this.#folders) await mkdir(folder);
      await this.#set('memory', { 1: ['memory.limit_in_bytes', mostBytes], 2: ['memory.max', mostBytes] });
      await this.#set('pids', { 1: ['pids.max', MAX_THREADS], 2: ['pids.max', MAX_THREADS] });
      for (const folder of this.#folders)
        await ignoring(['ESRCH'], writeFile(join(folder, 'cgroup.procs'), String(pid)));
    };
    this.#joined ??= add();
    this.#joined.catch(() => {});
    return this.#joined;
  }

  async limitCpu(cores: number): Promise<void> {
    await this.#joined;
    const quota = Math.round(cores * PERIOD_MICROSECONDS);
    if (quota === 0) return;
    const files = { 1: ['cpu.cfs_quota_us', quota], 2: ['cpu.max', `${quota} ${PERIOD_MICROSECONDS}`] } as const;
    // Version 1 refuses more than a group above allows, which is then the limit.
    await ignoring(['EINVAL'], this.#set('cpu', files));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#joined) return;
    await this.#joined.catch(() => {});
    for (const folder of this.#folders)
      await ignoring(['ENOENT'], rmdir(folder)).catch(logFailure('A control group is left behind'));
  }

  async #set(
    controller: Controller,
    files: Record<1 | 2, readonly [name: string, value: number | string]>,
  ): Promise<void> {
    const parent = this.parents.get(controller);
    if (!parent) return;
    const [name, value] = files[parent.version];
    await writeFile(join(parent.folder, this.name, name), String(value));
  }
}

export interface ControlGroups extends AsyncDisposable {
  newGroup(name: string): ControlGroup;
}

/** It uses the controllers that the host gives, and says once which it does not. Call it before any other child is started. */
export function openControlGroups(membership: Membership = ownMembership()): ControlGroups {
  const cleanup = new Cleanup();
  const parents: Parents = new Map();
  const madeIn = new Map<string, string>();
  const refusals = new Map<Controller, string>();
  for (const controller of CONTROLLERS) {
    try {
      const { version, folders } = groupsOf(membership, controller);
      const [own] = folders.filter((folder) => basename(folder) !== DAEMON_GROUP);
      if (own === undefined || readGroupFile(own, 'cgroup.procs') === undefined) throw new Error('none are mounted');
      if (version === 2) handDown(own, controller);
      if (!madeIn.has(own)) madeIn.set(own, makeParent(own, cleanup));
      const folder = present(madeIn.get(own));
      if (version === 2) writeFileSync(join(folder, 'cgroup.subtree_control'), `+${controller}`);
      parents.set(controller, { version, folder });
    } catch (error) {
      refusals.set(controller, errorMessage(error));
    }
  }
  if (refusals.size > 0) {
    const [names, [reason]] = [[...refusals.keys()].join(', '), refusals.values()];
    const hint = 'Run it as a service with Delegate=yes, or pass --cgroups off.';
    log.warn(`Sandboxes run with no control group for ${names}: ${reason}. ${hint}`);
  }
  return {
    newGroup: (name) => new ControlGroup(parents, name),
    [Symbol.asyncDispose]: () => cleanup[Symbol.asyncDispose](),
  };
}

function handDown(own: string, controller: Controller): void {
  const lists = (name: string): boolean => !!readGroupFile(own, name)?.split(/\s/).includes(controller);
  if (lists('cgroup.subtree_control')) return;
  if (!lists('cgroup.controllers')) throw new Error(`${own} was not given that controller`);
  // Only the host's topmost group has no type, and may keep its processes.
  const pids = readGroupFile(own, 'cgroup.type') ? (readGroupFile(own, 'cgroup.procs')?.match(/\d+/g) ?? []) : [];
  if (!pids.map(Number).every(isOurs)) throw new Error(`other programs run in ${own}`);
  if (pids.length > 0) mkdirSync(join(own, DAEMON_GROUP), { recursive: true });
  for (const pid of pids) writeFileSync(join(own, DAEMON_GROUP, 'cgroup.procs'), pid);
  writeFileSync(join(own, 'cgroup.subtree_control'), `+${controller}`);
}

/** This process, a child of it, or the init of its container. */
function isOurs(pid: number): boolean {
  return (
    pid === process.pid ||
    pid === 1 ||
    readFileSync(`/proc/${pid}/status`, 'latin1').includes(`\nPPid:\t${process.pid}\n`)
  );
}

/** First clears those of processes that died. */
function makeParent(own: string, cleanup: Cleanup): string {
  for (const name of readdirSync(own).filter((each) => each.startsWith(PREFIX))) {
    const unlock = lockFolder(join(own, name));
    if (unlock) removeParent(join(own, name), unlock);
  }
  for (;;) {
    const folder = mkdtempSync(join(own, PREFIX));
    const unlock = lockFolder(folder);
    if (!unlock) continue;
    cleanup.defer(() => removeParent(folder, unlock));
    return folder;
  }
}

function removeParent(folder: string, unlock: () => void): void {
  try {
    for (const entry of readdirSync(folder, { withFileTypes: true }))
      if (entry.isDirectory()) rmdirSync(join(folder, entry.name));
    rmdirSync(folder);
  } catch (error) {
    log.debug(`The control group ${folder} stays: ${errorMessage(error)}`);
  } finally {
    unlock();
  }
}
