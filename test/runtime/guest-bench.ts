import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Cleanup, findProgram, loadSettings, MiB, present, type Settings, TiB } from '../../core/index.js';
import { AGENT_PORT, agentBinary, connectAgent } from '../../runtime/agent/index.js';
import type { CaptureOptions, RestoreFiles, SpawnOptions, Vm } from '../../runtime/drivers/driver.js';
import { openDriver } from '../../runtime/drivers/open-driver.js';
import { prepareBootFiles } from '../../runtime/kernel/boot-files.js';
import type { EgressRules } from '../../runtime/network/guest-network.js';
import { openNetwork } from '../../runtime/network/open-network.js';

export const VM_PROGRAMS = ['qemu-system-x86_64', 'busybox', 'mke2fs', 'cc'];

export function writeBusyboxDisk(root: string, disk: string, size = '16M') {
  const busybox = present(findProgram('busybox'));
  fs.mkdirSync(join(root, 'bin'), { recursive: true });
  fs.copyFileSync(busybox, join(root, 'bin/busybox'));
  for (const name of execFileSync(busybox, ['--list'], { encoding: 'utf8' }).trim().split('\n')) {
    if (name !== 'busybox') fs.symlinkSync('busybox', join(root, 'bin', name));
  }
  execFileSync(present(findProgram('mke2fs')), ['-q', '-t', 'ext4', '-d', root, disk, size]);
}

/** Boots, captures and restores small guests on plain files, with no repository and no mount. */
export async function openGuestBench(overrides: Partial<Settings>, memoryBytes = 256 * MiB) {
  // The name holds what would split an option of QEMU's, and is too long for a socket's path.
  const folder = fs.mkdtempSync(join(tmpdir(), `snapyard-test a,b=c ${'x'.repeat(100)}-`));
  // A QEMU with a user of its own passes through it.
  fs.chmodSync(folder, 0o711);
  const settings = { ...loadSettings({}, { ...process.env, SNAPYARD_HOME: folder }), ...overrides };
  const driver = await openDriver(settings);
  let fileCount = 0;
  const newPath = (name: string) => join(folder, `${name}-${fileCount++}`);

  /** A VMM is another user. */
  function copyOf(source: string) {
    const path = newPath('copy');
    execFileSync('cp', ['--sparse=always', source, path]);
    fs.chmodSync(path, 0o666);
    return path;
  }

  async function spawnOptions(rules: EgressRules = { internet: false }, changes: Partial<Settings> = {}) {
    const workDir = newPath('work');
    fs.mkdirSync(workDir);
    return { workDir, network: await openNetwork({ ...settings, ...changes }, rules), cpus: 1, memoryBytes };
  }

  async function guestOf(vm: Vm, { network }: SpawnOptions, disk: string, restored?: RestoreFiles, isBlank = false) {
    await using setUp = new Cleanup();
    setUp.use(network);
    setUp.use(vm);
    const ended = new AbortController();
    vm.exited.then(({ description }) => ended.abort(new Error(description)));
    const after = restored ? 'restore' : 'boot';
    const drives = isBlank ? [] : [{ index: 0, offset: 0, size: fs.statSync(disk).size, path: '/', readOnly: false }];
    const agent = await connectAgent((signal) => network.connect(AGENT_PORT, signal), {
      after,
      drives,
      signal: ended.signal,
    });
    setUp.defer(() => agent.close());
    const cleanup = setUp.move();
    let lastMemory = restored?.memory;

    async function sh(script: string) {
      const { stdout, stderr } = await agent.run({ argv: ['/bin/sh', '-c', script] });
      return (stdout + stderr).trim();
    }

    /** Lays the diff over what the driver says it is relative to. */
    async function capture(options: Partial<CaptureOptions> = {}) {
      const files = { state: newPath('state'), memory: newPath('diff'), disk: '' };
      const whileStopped = async () => {
        files.disk = copyOf(disk);
      };
      const result = await vm.capture({ stateFile: files.state, memoryFile: files.memory, whileStopped, ...options });
      const base = result.since === 'start' ? restored?.memory : lastMemory;
      lastMemory = copyOf(base ?? files.memory);
      const [from, to] = [fs.openSync(files.memory, 'r'), fs.openSync(lastMemory, 'r+')];
      for (const { offset, length } of base ? result.ranges : []) {
        const bytes = Buffer.allocUnsafe(length);
        fs.writeSync(to, bytes, 0, fs.readSync(from, bytes, 0, length, offset), offset);
      }
      for (const fd of [from, to]) fs.closeSync(fd);
      return { ...result, diff: files.memory, disk: files.disk, state: copyOf(files.state), memory: lastMemory };
    }
    return { vm, network, agent, sh, capture, [Symbol.asyncDispose]: () => cleanup[Symbol.asyncDispose]() };
  }

  function newDisk(size?: string) {
    const image = newPath('image');
    writeBusyboxDisk(newPath('root'), image, size);
    return copyOf(image);
  }

  async function boot(kernel: string, { isBlank = false } = {}) {
    const disk = isBlank ? copyOf('/dev/null') : newDisk();
    if (isBlank) fs.truncateSync(disk, TiB);
    const files = await prepareBootFiles(settings, { kernel, agent: fs.readFileSync(await agentBinary()) });
    const options = await spawnOptions();
    return guestOf(await driver.boot(options, { ...files, disk }), options, disk, undefined, isBlank);
  }

  async function restore(
    files: RestoreFiles,
    rules?: EgressRules,
    changes?: Partial<Settings>,
    mayRun?: Promise<void>,
  ) {
    const [options, disk] = [await spawnOptions(rules, changes), copyOf(files.disk)];
    const waiting = await driver.prespawn(options);
    return guestOf(await waiting.restore({ ...files, disk }, undefined, mayRun), options, disk, files);
  }

  const remove = async () => fs.rmSync(folder, { recursive: true, force: true });
  return { settings, driver, newPath, newDisk, copyOf, spawnOptions, boot, restore, [Symbol.asyncDispose]: remove };
}

export type GuestBench = Awaited<ReturnType<typeof openGuestBench>>;
