import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { loadSettings, MiB } from '../../core/index.js';
import { prepareBootFiles } from '../../runtime/kernel/boot-files.js';
import { canFetchKernel } from '../../runtime/kernel/distribution.js';
import { unpackKernel } from '../../runtime/kernel/image.js';
import { buildInitrd } from '../../runtime/kernel/initrd.js';
import { elfKernel, RELEASE } from '../support/kernel.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';

const agent = Buffer.from('the agent');

const packWith = (program: string, input: Buffer, ...flags: string[]) =>
  execFileSync(program, ['-c', ...flags], { input });

function bzImage(elf: Buffer, program: string, ...flags: string[]) {
  const size = Buffer.from(Uint32Array.of(elf.length).buffer);
  const payload = program === 'gzip' ? gzipSync(elf) : Buffer.concat([packWith(program, elf, ...flags), size]);
  const header = Buffer.alloc(3 * 512 + 40);
  header[0x1f1] = 2;
  header.write('HdrS', 0x202);
  header.writeUInt32LE(40, 0x248);
  header.writeUInt32LE(payload.length, 0x24c);
  return Buffer.concat([header, payload]);
}

function writeFiles(files: Record<string, Buffer>) {
  const root = scratchDir();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return root;
}

const prepare = (kernel?: string) =>
  prepareBootFiles(loadSettings({}, { SNAPYARD_HOME: scratchDir() }), { kernel, agent });

describe.runIf(hasPrograms('xz', 'zstd', 'lz4', 'busybox'))('the guest kernel', () => {
  it.each([['gzip'], ['xz', '-1', '--x86', '--lzma2'], ['zstd'], ['lz4', '-l']])(
    'is unpacked from a bzImage packed with %s',
    async (program, ...flags) => {
      const elf = elfKernel('', 9 * MiB);
      expect((await unpackKernel(bzImage(elf, program, ...flags), 'k')).equals(elf)).toBe(true);
    },
  );

  it('gets its modules in the order of their dependencies, unpacked, in the same initrd every time', async () => {
    const module = (depends: string) => Buffer.from(`\x7fELF\0depends=${depends}\0`);
    const modules = `usr/lib/modules/${RELEASE}/kernel`;
    const root = writeFiles({
      'boot/vmlinuz': bzImage(elfKernel('virtio-mmio\0ext4'), 'gzip'),
      [`${modules}/a/virtio_net.ko.xz`]: packWith('xz', module('net-failover,virtio')),
      [`${modules}/b/net-failover.ko.zst`]: packWith('zstd', module('')),
      [`${modules}/b/virtio_blk.ko`]: module('virtio'),
      [`${modules}/b/virtio.ko.gz`]: gzipSync(module('')),
      [`${modules}/b/sound.ko`]: module(''),
    });
    const [first, second] = [await prepare(join(root, 'boot/vmlinuz')), await prepare(join(root, 'boot/vmlinuz'))];
    const input = readFileSync(first.initrd);
    expect(input).toEqual(readFileSync(second.initrd));
    expect(readFileSync(first.kernel).toString('latin1', 0, 4)).toBe('\x7fELF');
    expect(
      execFileSync('busybox', ['cpio', '-t'], { input, encoding: 'utf8', stdio: 'pipe' }).match(/\d\d-.*/g),
    ).toEqual(['00-virtio.ko', '01-virtio_blk.ko', '02-net_failover.ko', '03-virtio_net.ko']);
    expect(input.includes('depends=net-failover')).toBe(true);
  });

  it('can be read by a jail’s user, with its initrd, whatever the umask', async () => {
    const umask = process.umask(0o077);
    onTestFinished(() => void process.umask(umask));
    const elf = elfKernel('ext4\0virtio_mmio\0virtio_blk\0virtio_net');
    const own = join(writeFiles({ elf }), 'elf');
    const { kernel, initrd } = await prepare(own);
    expect([kernel, initrd, own].map((path) => statSync(path).mode & 0o777)).toEqual([0o644, 0o644, 0o600]);
    expect(readFileSync(kernel)).toEqual(elf);
  });

  it('has an initrd from which cpio reads every file back', () => {
    const bytes = fc.uint8Array().map((array) => Buffer.from(array));
    const property = fc.property(bytes, bytes, fc.stringMatching(/^[a-z]{1,9}$/), (init, module, name) => {
      const [cwd, path] = [scratchDir(), `modules/00-${name}.ko`];
      const input = buildInitrd(init, [{ name, bytes: module }]);
      execFileSync('busybox', ['cpio', '-id', 'init', path], { input, cwd, stdio: 'pipe' });
      expect([readFileSync(join(cwd, 'init')), readFileSync(join(cwd, path))]).toEqual([init, module]);
    });
    fc.assert(property, { seed: 1, numRuns: 20 });
  });

  it.each([
    ['is no kernel', Buffer.from('text'), 'bad-kernel', 'neither a bzImage'],
    ['is cut off', bzImage(elfKernel(''), 'gzip').subarray(0, -9), 'bad-kernel', 'cut off'],
    ['is damaged', bzImage(elfKernel(''), 'gzip').fill(7, 1600, 1620), 'bad-kernel', 'damaged'],
    ['lacks drivers', elfKernel('ext4\0virtio_net'), 'kernel-lacks-modules', 'virtio_mmio, virtio_blk'],
  ])('is refused when it %s', async (_what, kernel, code, cause) => {
    const refusal = { kind: 'bad-input', code, message: expect.stringContaining(cause) };
    await expect(prepare(join(writeFiles({ kernel }), 'kernel'))).rejects.toMatchObject(refusal);
  });

  it.runIf(canFetchKernel())('is fetched once by Ubuntu’s package names, although apt has no lists yet', async () => {
    const packages = {
      'linux-image-virtual': `linux-image-${RELEASE}, linux-modules-extra-${RELEASE}`,
      [`linux-image-${RELEASE}`]: `linux-modules-${RELEASE}`,
      [`linux-modules-${RELEASE}`]: 'kmod',
    };
    const root = writeFiles({
      [`linux-image-${RELEASE}/boot/vmlinuz-${RELEASE}`]: bzImage(elfKernel('virtio_mmio virtio_net ext4'), 'zstd'),
      [`linux-modules-${RELEASE}/lib/modules/${RELEASE}/kernel/virtio_blk.ko`]: Buffer.from('block driver'),
      'etc/sources.list.d/.keep': Buffer.alloc(0),
    });
    const index = Object.entries(packages).map(([name, depends]) => {
      const control = `Package: ${name}\nVersion: 1\nArchitecture: all\nDepends: ${depends}\n`;
      mkdirSync(join(root, name, 'DEBIAN'), { recursive: true });
      writeFileSync(join(root, name, 'DEBIAN/control'), control);
      execFileSync('dpkg', ['-b', name, `${name}.deb`], { cwd: root, stdio: 'pipe' });
      const bytes = readFileSync(join(root, `${name}.deb`));
      const digest = createHash('sha256').update(bytes).digest('hex');
      return `${control}Filename: ./${name}.deb\nSize: ${bytes.length}\nSHA256: ${digest}\n`;
    });
    writeFileSync(join(root, 'Packages'), index.join('\n'));
    writeFileSync(join(root, 'etc/sources.list'), `deb [trusted=yes] copy:${root} ./\n`);
    const folders = `Dir::Etc "${root}/etc"; Dir::State::Lists "${scratchDir()}"; Dir::Cache "${scratchDir()}";`;
    writeFileSync(join(root, 'apt.conf'), folders);
    vi.stubEnv('APT_CONFIG', join(root, 'apt.conf'));
    onTestFinished(() => void vi.unstubAllEnvs());

    const settings = loadSettings({}, { SNAPYARD_HOME: scratchDir() });
    const [first, rival] = await Promise.all([1, 2].map(() => prepareBootFiles(settings, { agent })));
    expect(readFileSync(first?.initrd ?? '').includes('block driver')).toBe(true);
    vi.stubEnv('PATH', '');
    expect([rival, await prepareBootFiles(settings, { agent })]).toEqual([first, first]);
    expect(readdirSync(join(settings.dataDir, 'kernels/v1'))).toEqual(['derived', 'distribution']);
  });

  it('is asked for by name where it cannot be fetched', async () => {
    vi.stubEnv('PATH', '');
    onTestFinished(() => void vi.unstubAllEnvs());
    await expect(prepare()).rejects.toMatchObject({ code: 'no-kernel', hint: expect.stringContaining('--kernel') });
  });
});
