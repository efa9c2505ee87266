import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { compress } from 'zstd-napi';
import { findLocalImage } from '../../builder/sources/open-source.js';
import { hostPlatform, OCI_MEDIA_TYPES, ociDigest, parsePlatform, toByteString } from '../../formats/index.js';
import { canMountDisks, diskTree, folderTree, withoutFields } from '../support/disk-tree.js';
import { addBlob, addImage, file, tar, writeIndex, writeLayout } from '../support/images.js';
import { hasPrograms, hasPublicData, publicDataPath } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { buildDisk, savedAs } from './build-disk.js';
import { writeFiles } from './build-recipe.js';

const textOfA = async (source: string, platform?: string) => diskTree(await buildDisk(source, { platform })).a?.text;

describe.runIf(canMountDisks())('sources', () => {
  for (const folder of ['images', 'tar'].filter(hasPublicData)) {
    const trees = JSON.parse(readFileSync(publicDataPath(`${folder}/expected.json`), 'utf8'));
    it.each(Object.keys(trees))(`builds ${folder}/%s to its expected tree`, async (name) => {
      const expected = trees[name].map(({ path, pathHex, ...entry }) => [
        pathHex ? Buffer.from(pathHex, 'hex').toString('latin1') : toByteString(path),
        entry,
      ]);
      const platform = name.startsWith('testrepo') ? 'linux/amd64' : undefined;
      const tree = diskTree(await buildDisk(publicDataPath(`${folder}/${name}`), { platform }));
      expect(withoutFields(tree, 'mtimeNs', 'links', 'text')).toEqual(Object.fromEntries(expected));
    });
  }

  it.runIf(hasPublicData('tar'))('reads all four sparse formats, and applies no global path', async () => {
    const disk = await buildDisk(publicDataPath('tar/sparse-formats.tar'));
    const { end, ...sparse } = diskTree(disk);
    const md5 = (text: unknown) => createHash('md5').update(String(text), 'latin1').digest('hex');
    expect(Object.values(sparse).map(({ text }) => md5(text))).toEqual(
      Array(4).fill('6f53234398c2449fe67c1812d993012f'),
    );
    expect(md5(end?.text)).toBe('b0061974914468de549a2af8ced10316');
    const globals = diskTree(await buildDisk(publicDataPath('tar/pax-global-records.tar')));
    expect(Object.keys(globals)).toEqual(['file1', 'file2', 'file3', 'file4']);
  });

  it('tells a root file system by its content, even one with a manifest.json', async () => {
    const plain = tar([file('manifest.json', '{"name": "an app"}'), file('a', 'root')]);
    for (const bytes of [plain, gzipSync(plain), compress(plain)]) {
      expect(await textOfA(savedAs('misnamed.zip', bytes))).toBe('root');
    }
  });

  it.runIf(hasPrograms('skopeo'))(
    'opens layouts and archives, compressed or not, with or without a prefix',
    async () => {
      const layout = writeLayout(scratchDir(), [[file('a', 'image')]]);
      const [oci, docker] = [join(scratchDir(), 'oci'), join(scratchDir(), 'docker')];
      execFileSync('skopeo', ['copy', '-q', `oci:${layout}`, `oci-archive:${oci}:v1`]);
      execFileSync('skopeo', ['copy', '-q', `oci:${layout}`, `docker-archive:${docker}:app:v1`]);
      const sources = [
        `oci:${layout}:latest`,
        `oci-archive:${oci}:v1`,
        `docker-archive:${docker}:app:v1`,
        `${docker}:v1`,
        savedAs('docker.gz', gzipSync(readFileSync(docker))),
        savedAs('oci.zst', compress(readFileSync(oci))),
      ];
      for (const source of sources) expect(await textOfA(source), source).toBe('image');
    },
  );

  it("finds a layout in an archive's only folder, but not beside other files", async () => {
    const folder = scratchDir();
    writeLayout(join(folder, 'app.oci'), [[file('a', 'image')]]);
    writeFileSync(join(folder, '._app.oci'), '');
    writeFileSync(join(folder, 'a'), 'root');
    const archive = (...names: string[]) => savedAs('app.tgz', execFileSync('tar', ['-cz', ...names], { cwd: folder }));
    expect(await textOfA(archive('._app.oci', './app.oci'))).toBe('image');
    expect(await textOfA(`oci-archive:${archive('app.oci')}:latest`)).toBe('image');
    expect(await textOfA(archive('app.oci', 'a'))).toBe('root');
  });

  it('passes over entries of an index that are no images, or have an unknown kind of digest', async () => {
    const layout = scratchDir();
    const image = addImage(layout, [[file('a', 'image')]]);
    const others = [
      addBlob(layout, 'application/xml', Buffer.from('<a/>')),
      { ...image, digest: 'multihash+base58:QmRZxt2b1FVZPNqd8hsiykDL3TdBDeTSPX9Kv46HmX4Gx8' },
    ];
    const artifact = { ...addImage(layout, [[file('a', 'artifact')]]), artifactType: 'application/vnd.example' };
    const manifests = [...others, artifact, image].map((entry) => ({ ...entry, platform: hostPlatform() }));
    const index = addBlob(layout, OCI_MEDIA_TYPES.index, { schemaVersion: 2, manifests });
    writeIndex(layout, { notes: others[0]!, future: others[1]!, latest: index });
    expect(await textOfA(layout)).toBe('image');
  });

  it('picks by tag and by platform, and never an attestation', async () => {
    const layout = join(scratchDir(), 'with:colon');
    const manifests = ['unknown/unknown', 'linux/arm/v6', 'linux/arm/v7', 'linux/amd64'].map((name) => ({
      ...addImage(layout, [[file('a', name)]], {}, parsePlatform(name)),
      platform: parsePlatform(name),
    }));
    const multi = addBlob(layout, OCI_MEDIA_TYPES.index, { schemaVersion: 2, manifests });
    writeIndex(layout, { 'host:5000/app:v1': multi, other: addImage(layout, [[file('a', 'other')]]) });
    expect(await textOfA(`${layout}:other`)).toBe('other');
    expect(await textOfA(`${layout}:host:5000/app:v1`, 'linux/x86_64')).toBe('linux/amd64');
    expect(await textOfA(`${layout}:v1`, 'linux/arm')).toBe('linux/arm/v7');
    await expect(buildDisk(`${layout}:v1`, { platform: 'linux/s390x' })).rejects.toMatchObject({
      code: 'missing-platform',
      hint: 'Choose one with --platform: linux/arm/v6, linux/arm/v7, linux/amd64.',
    });
    await expect(buildDisk(layout)).rejects.toMatchObject({ code: 'several-images' });
    await expect(buildDisk(`${layout}:v2`)).rejects.toMatchObject({ kind: 'not-found' });
  });

  it('looks into each nested index that names no platform, up to a limit', async () => {
    const layout = scratchDir();
    const indexOf = (manifests: unknown[]) => addBlob(layout, OCI_MEDIA_TYPES.index, { schemaVersion: 2, manifests });
    const [arm, amd] = ['linux/arm64', 'linux/amd64'].map((name) =>
      indexOf([{ ...addImage(layout, [[file('a', name)]], {}, parsePlatform(name)), platform: parsePlatform(name) }]),
    );
    let wide = arm;
    for (let depth = 0; depth < 6; depth++) wide = indexOf(Array(50).fill(wide));
    writeIndex(layout, { both: indexOf([indexOf([arm]), amd]), wide: wide! });
    expect(await textOfA(`${layout}:both`, 'linux/amd64')).toBe('linux/amd64');
    await expect(buildDisk(`${layout}:both`, { platform: 'linux/s390x' })).rejects.toMatchObject({
      hint: 'Choose one with --platform: linux/arm64, linux/amd64.',
    });
    await expect(buildDisk(`${layout}:wide`, { platform: 'linux/amd64' })).rejects.toThrow('32 indexes');
  });

  it.each(['gnu', 'posix'])('reads a layer that a %s archive stores as a sparse file', async (format) => {
    const text = `start${'\0'.repeat(100_000)}end`;
    const layer = tar([file('a', text)]);
    const layout = writeFiles(scratchDir(), {
      'manifest.json': '[{"Config":"config.json","Layers":["layer.tar"]}]',
      'config.json': JSON.stringify({ ...hostPlatform(), rootfs: { type: 'layers', diff_ids: [ociDigest(layer)] } }),
    });
    execFileSync('cp', ['--sparse=always', savedAs('layer.tar', layer), layout]);
    const archive = execFileSync('tar', ['-cS', `--format=${format}`, '.'], { cwd: layout });
    expect(archive.length).toBeLessThan(layer.length);
    const { a } = diskTree(await buildDisk(savedAs('app.tar', archive)));
    expect(a).toEqual(diskTree(await buildDisk(layout)).a);
    expect(a?.size).toBe(text.length);
  });

  it('copies a folder exactly', async () => {
    const folder = join(scratchDir(), 'root');
    mkdirSync(folder);
    const script = `mkdir -m 1777 d; echo x > d/f; ln d/f g; ln -s /etc/passwd s; mkfifo p; mknod n b 259 70000
      touch "$(printf 'a\\377')"; chown 70000:5 g; python3 -c 'import os; os.setxattr("g", "user.x", b"\\0\\1")'`;
    execFileSync('sh', ['-ec', script], { cwd: folder });
    expect(diskTree(await buildDisk(folder))).toEqual(folderTree(folder));
  });
});

it('sends only what cannot be a path to a registry', () => {
  for (const name of ['debian:12', 'docker://host/app', 'host:5000/app']) expect(findLocalImage(name)).toBeUndefined();
  for (const path of ['./absent', '/absent', 'absent.tar:v1', 'oci:absent']) {
    expect(() => findLocalImage(path)).toThrow('does not exist');
  }
});
