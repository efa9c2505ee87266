// Runs a command under a kernel that has what the host's may lack, such as ublk and NFS. It needs root.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, realpath, rm, stat, truncate, writeFile } from 'node:fs/promises';
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Cleanup, findProgram, GiB, ignoring, logFailure, packagePath } from '../../core/index.js';
import { hostTscKhz } from '../../runtime/drivers/host-cpu.js';
import { EMULATED_CPU_OPTION } from '../../runtime/drivers/qemu/command-line.js';
import { unpackKernel } from '../../runtime/kernel/image.js';
import { readModule } from '../../runtime/kernel/modules.js';
import { runProgram } from '../../runtime/system/run-program.js';
import { keptPath } from './conda.js';
import { keptFolder, packageTree, unpackPackages } from './debian-packages.js';

const KERNEL_PACKAGE = 'linux-image-6.12-cloud-amd64';
const BOOT_MODULES = ['drivers/block/virtio_blk', 'fs/overlayfs/overlay'];
const VIRTIOFSD_PATHS = ['/usr/lib/qemu/virtiofsd', '/usr/libexec/virtiofsd'];
const SCRATCH_BYTES = 32 * GiB;
const SHARE_TIMEOUT_MS = 30_000;
const COMPILE_TIMEOUT_MS = 300_000;

export interface GuestOptions {
  /** For the whole run, from the boot on. */
  timeoutMs: number;
  /** Loaded before the command starts. */
  modules?: readonly string[];
  /** Debian's packages that the guest has besides the host's. */
  packages?: readonly string[];
  /** Besides `PATH` and `HOME`. */
  environment?: Record<string, string>;
  /** The one folder in which the guest's writes reach the host. It has the same path on both. */
  outputDir?: string;
  cpus?: 1 | 2;
  memoryMiB?: number;
  /** Takes the command's standard output and error, which otherwise go to this process's standard output. */
  onOutput?(chunk: Buffer): void;
}

/**
 * Runs a command as root in the checkout, and gives its exit status. The guest sees the host's root file system
 * with an empty /tmp on ext4, and has no network but loopback. It throws if the guest ends without a status.
 */
export async function runInGuest(command: readonly string[], options: GuestOptions): Promise<number> {
  const { timeoutMs, packages = [], outputDir, onOutput = (chunk) => process.stdout.write(chunk) } = options;
  await checkHost();
  const kernel = await keptKernel();
  const layers = [...(packages.length > 0 ? [await packageTree(packages)] : []), join(kernel, 'root'), '/'];

  await using cleanup = new Cleanup();
  const folder = await mkdtemp(join(tmpdir(), 'snapyard-guest-'));
  cleanup.defer(() => rm(folder, { recursive: true, force: true }));
  await writeInitrd(folder, kernel, layers.length, command, options);
  await writeFile(join(folder, 'scratch'), '');
  await truncate(join(folder, 'scratch'), SCRATCH_BYTES);
  await runProgram('mkfs.ext4', ['-q', '-E', 'assume_storage_prezeroed=1', join(folder, 'scratch')]);
  await shareFolders(folder, layers, outputDir, cleanup);

  const qemu = start(['qemu-system-x86_64', ...qemuArguments(kernel, options)], folder, cleanup);
  qemu.stdout?.on('data', onOutput);
  const signal = AbortSignal.timeout(timeoutMs);
  await once(qemu, 'close', { signal }).catch((error: unknown) => {
    if (!signal.aborted) throw error;
  });
  const status = Number.parseInt(await textOf(folder, 'status'), 10);
  if (!Number.isNaN(status)) return status;
  const outcome = signal.aborted ? `did not finish within ${timeoutMs / 1000} s` : 'ended before its command did';
  throw new Error(`The guest ${outcome}. Its console ends with:\n${(await textOf(folder, 'console')).slice(-8000)}`);
}

/** Runs vitest in a guest, on the bundle in dist/, which must be built already. */
export async function runTestsInGuest(vitestArguments: readonly string[], options: GuestOptions): Promise<number> {
  await using cleanup = new Cleanup();
  await mkdir(keptPath('.'), { recursive: true });
  const compiled = await mkdtemp(keptPath('compiled-'));
  cleanup.defer(() => rm(compiled, { recursive: true, force: true }));
  const vitest = (verb: string): string[] => [
    ...[process.execPath, 'node_modules/vitest/vitest.mjs', verb, '--maxWorkers=1'],
    ...['--experimental.fsModuleCache', `--experimental.fsModuleCachePath=${compiled}`, ...vitestArguments],
  ];
  const environment = { TEST_IN_GUEST: '1', NO_COLOR: '1', ...options.environment };
  // Listing the tests compiles them, which is slow under emulation. The guest meets and reports any failure again.
  const variables = Object.entries(environment).map((entry) => entry.join('='));
  await runProgram('env', ['-i', `PATH=${process.env.PATH}`, ...variables, ...vitest('list')], {
    cwd: packagePath('.'),
    timeoutMs: COMPILE_TIMEOUT_MS,
  }).catch(logFailure('The tests were not compiled on the host', 'debug'));
  // With CI set, a test that lacks something fails instead of skipping.
  return await runInGuest([...vitest('run'), '--reporter=verbose'], {
    ...options,
    environment: { CI: '1', ...environment },
  });
}

async function checkHost(): Promise<void> {
  if (process.getuid?.() !== 0) throw new Error('Sharing the root file system with a guest needs root.');
  for (const path of await Promise.all([packagePath('.'), process.execPath].map((path) => realpath(path)))) {
    if (!path.startsWith('/tmp/') && (await stat(path)).dev === (await stat('/')).dev) continue;
    throw new Error(`A guest cannot see ${path}. Move it to the root file system, outside /tmp.`);
  }
}

function busyboxPath(): string {
  const path = findProgram('busybox');
  if (path === undefined) throw new Error('A guest needs busybox. Install busybox-static.');
  return path;
}

/** A folder with `vmlinux`, the `modules` that a boot needs, and a `root` that holds all of them. */
function keptKernel(): Promise<string> {
  return keptFolder(KERNEL_PACKAGE, async (folder) => {
    const listing = await runProgram('apt-cache', ['depends', KERNEL_PACKAGE]);
    const root = await unpackPackages(listing.match(/(?<=Depends: )linux-\S+/g) ?? [], folder);
    const [release = ''] = await readdir(join(root, 'usr/lib/modules'));
    const image = join(root, `boot/vmlinuz-${release}`);
    // Unpacking it under emulation would take seconds of every boot.
    await writeFile(join(folder, 'vmlinux'), await unpackKernel(await readFile(image), image));
    await mkdir(join(folder, 'modules'));
    for (const [index, name] of BOOT_MODULES.entries()) {
      const module = await readModule(join(root, 'usr/lib/modules', release, `kernel/${name}.ko.xz`));
      await writeFile(join(folder, `modules/${index}.ko`), module);
    }
    await runProgram(busyboxPath(), ['depmod', '-b', join(root, 'usr'), release], { timeoutMs: 300_000 });
  });
}

async function textOf(folder: string, name: string): Promise<string> {
  return (await ignoring(['ENOENT'], readFile(join(folder, name), 'utf8'))) ?? '';
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

async function writeInitrd(
  folder: string,
  kernel: string,
  layerCount: number,
  command: readonly string[],
  { modules = [], environment, outputDir }: GuestOptions,
): Promise<void> {
  const tree = join(folder, 'tree');
  await mkdir(join(tree, 'dev'), { recursive: true });
  const plan = {
    layers: Array.from({ length: layerCount }, (_, index) => `/host/${index}`).join(':'),
    output: outputDir === undefined ? '' : resolve(outputDir),
    modules: modules.join(' '),
  };
  const assignments = (values: Record<string, string>): string[] =>
    Object.entries(values).map(([name, value]) => `${name}=${quoted(value)}`);
  const variables = assignments({ PATH: `${process.env.PATH}:/usr/sbin`, HOME: homedir(), ...environment });
  const words = [...variables, ...command.map(quoted)].join(' ');
  await writeFile(join(tree, 'plan'), assignments(plan).join('\n'));
  await writeFile(join(tree, 'command'), `cd ${quoted(packagePath('.'))} && exec /usr/bin/env -i ${words}\n`);
  const script = 'cp -rL "$1" "$2" . && install "$3" init && find . | ./busybox cpio -o -H newc >../initrd';
  const sources = [busyboxPath(), join(kernel, 'modules'), packagePath('test/support/guest-init.sh')];
  await runProgram('sh', ['-c', script, 'sh', ...sources], { cwd: tree });
}

/** The mounts lie in virtiofsd's own namespace and end with it. They are what keeps the guest from writing. */
async function shareFolders(
  folder: string,
  layers: readonly string[],
  outputDir: string | undefined,
  cleanup: Cleanup,
): Promise<void> {
  const virtiofsd = VIRTIOFSD_PATHS.find((path) => existsSync(path));
  if (virtiofsd === undefined) throw new Error('A guest needs virtiofsd. Install qemu-system-x86, or virtiofsd.');
  if (outputDir !== undefined) await mkdir(outputDir, { recursive: true });
  const steps = [
    'mkdir shared',
    'mount -t tmpfs shared shared',
    ...layers.map((layer, index) => `mount --mkdir --bind -o ro ${quoted(layer)} shared/${index}`),
    ...(outputDir === undefined ? [] : [`mount --mkdir --bind ${quoted(resolve(outputDir))} shared/output`]),
    `exec ${virtiofsd} --socket-path="$PWD/share.sock" -o source="$PWD/shared" -o cache=always -o log_level=err 2>>console`,
  ];
  const daemon = start(['unshare', '--mount', '--net', 'sh', '-ec', steps.join('\n')], folder, cleanup);
  for (const startedMs = Date.now(); !existsSync(join(folder, 'share.sock')); await delay(20)) {
    if (daemon.exitCode === null && Date.now() - startedMs < SHARE_TIMEOUT_MS) continue;
    throw new Error(`virtiofsd did not start. ${await textOf(folder, 'console')}`);
  }
}

/** The child ends with this process too, however that ends. */
function start(command: readonly string[], cwd: string, cleanup: Cleanup): ChildProcess {
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', ...command], { cwd, stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  cleanup.defer(async () => {
    child.kill('SIGKILL');
    await exited;
  });
  return child;
}

function qemuArguments(kernel: string, { cpus = 2, memoryMiB = 3072 }: GuestOptions): string[] {
  const clock = `tsc_early_khz=${hostTscKhz()} tsc=reliable no_timer_check`;
  const boot = `console=ttyS0 loglevel=5 panic=-1 reboot=t mitigations=off cryptomgr.notests ${clock}`;
  return [
    ...['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-nic', 'none'],
    ...['-machine', 'q35,memory-backend=memory', '-accel', 'tcg', '-cpu', EMULATED_CPU_OPTION, '-smp', String(cpus)],
    ...['-object', `memory-backend-memfd,id=memory,size=${memoryMiB}M,share=on`],
    ...['-kernel', join(kernel, 'vmlinux'), '-initrd', 'initrd', '-append', boot, '-serial', 'chardev:console'],
    ...['-chardev', 'file,id=console,path=console,append=on'],
    ...['-drive', 'file=scratch,format=raw,if=virtio,cache=unsafe'],
    ...['-chardev', 'socket,id=share,path=share.sock', '-device', 'vhost-user-fs-pci,chardev=share,tag=host'],
    ...['-device', 'virtio-serial-pci,max_ports=3'],
    ...['-chardev', 'socket,id=output,fd=1', '-device', 'virtserialport,chardev=output,nr=1'],
    ...['-chardev', 'file,id=status,path=status', '-device', 'virtserialport,chardev=status,nr=2'],
  ];
}
