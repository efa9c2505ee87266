import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { findProgram, GiB, KiB, MiB } from '../../core/index.js';
import { OCI_MEDIA_TYPES, ociDigest } from '../../formats/index.js';
import { commandLine } from '../support/cli.js';
import { type DockerRegistry, startDockerRegistry } from '../support/docker-registry.js';
import { addBlob, file, writeIndex, writeLayout } from '../support/images.js';
import { LZ4, lsmtFile, tarWrapped, writeOverlaybdLayout, zfile } from '../support/overlaybd-layers.js';
import { type RegistryFront, startFront } from '../support/registry-front.js';
import { hasPrograms, hasPublicData, publicDataPath } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const DISK_BYTES = 8 * MiB;
const lsmtOf = (seed: string, length = 256 * KiB) =>
  lsmtFile(DISK_BYTES, [{ offset: 0, bytes: seededBytes(seed, length) }]);

describe.runIf(hasPrograms('docker-registry', 'skopeo'))('overlaybd images in a registry', () => {
  let registry: DockerRegistry;
  let front: RegistryFront;
  let pushedCount = 0;

  beforeAll(async () => {
    registry = await startDockerRegistry();
    front = await startFront(registry.host);
  });

  afterAll(async () => {
    await front?.[Symbol.asyncDispose]();
    await registry?.[Symbol.asyncDispose]();
  });

  async function pushedLayout(layout: string) {
    const name = `image${pushedCount++}:v1`;
    await registry.fill(`oci:${layout}:latest`, name);
    front.handle = ({ forward }) => forward();
    front.forwardedBytes = 0;
    const home = scratchDir();
    const snapyard = commandLine(home);
    const image = `docker://${front.host}/${name}`;
    const cat = (offset: number, length: number, source = image) =>
      snapyard.run('cat', source, 'disk', '--offset', String(offset), '--length', String(length));
    return { home, snapyard, image, cat };
  }

  const pushed = (...blobs: Buffer[]) => pushedLayout(writeOverlaybdLayout(scratchDir(), blobs));

  /** Flips a bit of the stored blob, or flips it back. */
  function flipBit(blob: Buffer, at: number) {
    const path = registry.blobPath(ociDigest(blob));
    const stored = readFileSync(path);
    stored[at]! ^= 1;
    writeFileSync(path, stored);
  }

  it('serves a stack of LZ4 and zstd layers, and builds the same disk from it', async () => {
    const disk = Buffer.alloc(DISK_BYTES);
    const [lower, upper] = [seededBytes('lower', 3 * MiB), seededBytes('upper', 1536)];
    lower.copy(disk);
    upper.copy(disk, 512);
    disk.fill(0, MiB, 2 * MiB);
    const changes = [
      { offset: 512, bytes: upper },
      { offset: MiB, zeroed: MiB },
    ];
    const { snapyard, image, home } = await pushed(
      tarWrapped(zfile(lsmtFile(4 * MiB, [{ offset: 0, bytes: lower }]))),
      zfile(lsmtFile(DISK_BYTES, changes), { ...LZ4, compression: 'zstd' }),
    );
    expect(ociDigest((await snapyard.ok('cat', image, 'disk')).bytes)).toBe(ociDigest(disk));
    expect(existsSync(join(home, 'repository'))).toBe(false);
    await snapyard.ok('build', image, '--name', 'app', '--no-boot');
    expect(ociDigest((await snapyard.ok('cat', 'app', 'disk')).bytes)).toBe(ociDigest(disk));
    expect((await snapyard.run('build', image, '--name', 'app', '--no-boot', '--disk-size', '1G')).status).toBe(2);
    expect((await snapyard.run('cat', image, 'memory')).status).toBe(3);
  });

  it('fetches little for a small read, and no part of a layer twice', async () => {
    const { cat } = await pushed(tarWrapped(zfile(lsmtOf('large', 7 * MiB))));
    const expected = seededBytes('large', 7 * MiB).subarray(5 * MiB, 5 * MiB + 4096);
    expect((await cat(5 * MiB, 4096)).bytes).toEqual(expected);
    expect(front.forwardedBytes).toBeLessThan(200 * KiB);
    front.requests.length = 0;
    expect((await cat(5 * MiB, 4096)).bytes).toEqual(expected);
    expect(front.requests.filter(({ headers }) => headers.range)).toEqual([]);
  });

  it('fails only the reads of a damaged block, and does not keep the damage in the cache', async () => {
    const blob = zfile(lsmtOf('damaged'));
    const { cat, snapyard, image } = await pushed(blob);
    flipBit(blob, 100 * KiB);
    expect(await cat(64 * KiB, 64 * KiB)).toMatchObject({
      status: 5,
      stdout: '',
      stderr: expect.stringContaining('checksum'),
    });
    expect((await cat(0, 4096)).bytes).toEqual(seededBytes('damaged', 4096));
    expect((await snapyard.run('build', image, '--name', 'app', '--no-boot')).stderr).toContain(ociDigest(blob));
    expect(await snapyard.json('ls')).toEqual([]);
    flipBit(blob, 100 * KiB);
    expect(ociDigest((await cat(0, 256 * KiB)).bytes)).toBe(ociDigest(seededBytes('damaged', 256 * KiB)));
  });

  it.each([
    ['bare', (lsmt: Buffer) => tarWrapped(lsmt)],
    ['unchecked', (lsmt: Buffer) => zfile(lsmt, { ...LZ4, hasBlockCrcs: false })],
  ])('verifies a layer without CRCs whole before it serves a byte, and then caches it (%s)', async (seed, wrap) => {
    const blob = wrap(lsmtOf(seed));
    const { cat } = await pushed(blob);
    flipBit(blob, 200 * KiB);
    expect(await cat(0, 512)).toMatchObject({ status: 5, stdout: '', stderr: expect.stringContaining('digest') });
    flipBit(blob, 200 * KiB);
    expect((await cat(0, 512)).bytes).toEqual(seededBytes(seed, 512));
    front.forwardedBytes = 0;
    expect(ociDigest((await cat(0, 256 * KiB)).bytes)).toBe(ociDigest(seededBytes(seed, 256 * KiB)));
    expect(front.forwardedBytes).toBeLessThan(4 * KiB);
  });

  it('reads from a server that ignores Range', async () => {
    const { cat } = await pushed(tarWrapped(zfile(lsmtOf('whole'))));
    front.handle = ({ request, forward }) => {
      delete request.headers.range;
      forward();
    };
    expect((await cat(128 * KiB, 512)).bytes).toEqual(seededBytes('whole', 128 * KiB + 512).subarray(128 * KiB));
  });

  it('refuses turboOCI by name', async () => {
    const artifactType = 'application/vnd.containerd.overlaybd.turbo.v1+json';
    const layout = writeOverlaybdLayout(scratchDir(), [Buffer.from('an index')], { artifactType });
    const { snapyard, image, cat } = await pushedLayout(layout);
    const builds = [image, layout].map((source) => snapyard.run('build', source, '--name', 'app', '--no-boot'));
    for (const result of await Promise.all([cat(0, 1), ...builds])) {
      expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining('turboOCI') });
    }
  });

  it('builds an ordinary image, downloads no layer the second time, and keeps its disk through export and build', async () => {
    const layers = [[file('a', seededBytes('a', 200 * KiB))], [file('b', 'text')]];
    const layout = writeLayout(scratchDir(), layers, { Env: ['A=b'], WorkingDir: '/work' });
    const { snapyard, image, cat, home } = await pushedLayout(layout);
    expect(await cat(0, 1)).toMatchObject({ status: 2, stderr: expect.stringContaining('snapyard build') });
    const build = (source: string, name: string, ...flags: string[]) =>
      snapyard.ok('build', source, '--name', name, '--no-boot', ...flags);
    await build(image, 'app', '--disk-size', '32M');
    front.forwardedBytes = 0;
    await build(image, 'again', '--disk-size', '32M');
    expect(front.forwardedBytes).toBeLessThan(4 * KiB);

    await snapyard.ok('export', 'again', '--overlaybd', join(home, 'out'));
    await build(join(home, 'out'), 'back');
    const [before, after] = await Promise.all(['app', 'back'].map((name) => snapyard.ok('cat', name, 'disk')));
    expect(ociDigest(after!.bytes)).toBe(ociDigest(before!.bytes));
    expect((await snapyard.json('inspect', 'back')).image).toMatchObject({ env: ['A=b'], workingDir: '/work' });
  });

  describe.runIf(hasPublicData('overlaybd') && hasPrograms('debugfs'))("overlaybd's own samples", () => {
    const sample = (name: string) => readFileSync(publicDataPath(`overlaybd/${name}`));

    it('serves and converts hello-world', async () => {
      const layout = scratchDir();
      for (const name of ['config.json', 'layer.tar']) addBlob(layout, '', sample(`hello-world.${name}`));
      writeIndex(layout, { latest: addBlob(layout, OCI_MEDIA_TYPES.manifest, sample('hello-world.manifest.json')) });
      const { snapyard, image, cat, home } = await pushedLayout(layout);
      await snapyard.ok('build', image, '--name', 'hello', '--no-boot');
      for (const source of [image, 'hello']) {
        expect(ociDigest((await cat(0, 16 * MiB, source)).bytes)).toBe(
          'sha256:efc514fb76fdd1953d6e69abc7fa4a0b410cd0c77093c2084d7004ab8323625e',
        );
      }
      const disk = join(home, 'disk');
      await snapyard.ok('export', 'hello', '--disk-file', disk);
      expect(statSync(disk).size).toBe(64 * GiB);
      expect(ociDigest(execFileSync(findProgram('debugfs')!, ['-R', 'cat /hello', disk], { stdio: 'pipe' }))).toBe(
        'sha256:d3f7d10e296e5c626ea78539cb38cd8dffd043bea3627da35ce3b20c0ac68014',
      );
    });

    it('serves ext4_64, to its very end', async () => {
      const { cat } = await pushed(
        execFileSync('tar', ['-xzO'], { input: sample('ext4_64.tar.gz'), maxBuffer: 8 * MiB }),
      );
      expect(ociDigest((await cat(0, 16 * MiB)).bytes)).toBe(
        'sha256:b118c5f512a231756e6d332175c037b92cfa8d1c8dfcd3cb327c777046aa1c77',
      );
      expect((await cat(64 * GiB - 100, 4096)).bytes).toEqual(Buffer.alloc(100));
    });
  });
});
