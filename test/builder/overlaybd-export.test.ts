import { execFileSync } from 'node:child_process';
import {
  closeSync,
  existsSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { exportOverlaybd } from '../../builder/index.js';
import { loadSettings, MiB, parseReference } from '../../core/index.js';
import { ociDigest } from '../../formats/index.js';
import { openRepository, resolveSnapshot } from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { skopeo, startDockerRegistry } from '../support/docker-registry.js';
import { openStack } from '../support/overlaybd-layers.js';
import { startFront } from '../support/registry-front.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

/** A snapshot `app` whose disk has holes, written zeros, and an end inside a sector. */
async function imported(sizeBytes = 12 * MiB + 700, isEmpty = false) {
  const home = scratchDir();
  const diskPath = join(home, 'disk');
  const fd = openSync(diskPath, 'w');
  ftruncateSync(fd, sizeBytes);
  if (!isEmpty) {
    writeSync(fd, seededBytes(1, 3 * MiB).fill(0, MiB, 2 * MiB), 0, 3 * MiB, 8192);
    writeSync(fd, 'the end', sizeBytes - 7);
  }
  closeSync(fd);
  const snapyard = commandLine(home);
  await snapyard.ok('import', '--name', 'app', '--disk-file', diskPath);
  return { home, snapyard, diskDigest: ociDigest(readFileSync(diskPath)) };
}

async function readLayout(directory: string, tag = 'latest') {
  const manifest = JSON.parse(await skopeo('inspect', '--raw', `oci:${directory}:${tag}`));
  const blobs = manifest.layers.map(({ digest }) => readFileSync(join(directory, 'blobs', ...digest.split(':'))));
  const stack = await openStack(...blobs);
  return { manifest, blobs, stack, diskDigest: ociDigest(await stack.read(0, stack.size)) };
}

describe.runIf(hasPrograms('docker-registry', 'skopeo'))('export --overlaybd', () => {
  it('writes a layout with the marks that overlaybd looks for, and without pages of zeros', async () => {
    const { home, snapyard, diskDigest } = await imported();
    await snapyard.ok('export', 'app', '--overlaybd', join(home, 'out'));
    const layout = await readLayout(join(home, 'out'));
    expect(layout.diskDigest).toBe(diskDigest);
    expect(layout.stack.dataRanges().map(({ length }) => length)).toEqual([MiB, MiB, 700]);
    const [digest, size] = [ociDigest(layout.blobs[0]), layout.blobs[0].length];
    const annotations = {
      'containerd.io/snapshot/overlaybd/blob-digest': digest,
      'containerd.io/snapshot/overlaybd/blob-size': String(size),
      'containerd.io/snapshot/overlaybd/version': '0.1.0',
    };
    expect(layout.manifest.layers).toEqual([
      { mediaType: 'application/vnd.oci.image.layer.v1.tar', digest, size, annotations },
    ]);
    expect(JSON.parse(await skopeo('inspect', '--config', `oci:${home}/out:latest`)).rootfs.diff_ids).toEqual([digest]);
    expect(String(execFileSync('tar', ['-tf', '-'], { input: layout.blobs[0] }))).toBe('overlaybd.commit\n');
  });

  it('writes a disk of only zeros', async () => {
    const { home, snapyard, diskDigest } = await imported(MiB, true);
    await snapyard.ok('export', 'app', '--overlaybd', join(home, 'out'));
    expect((await readLayout(join(home, 'out'))).diskDigest).toBe(diskDigest);
  });

  it('goes on in another layer when one is full, and leaves nothing when it is interrupted', async () => {
    const { home, diskDigest } = await imported();
    const settings = loadSettings({}, { SNAPYARD_HOME: home });
    await using repository = await openRepository(settings);
    const record = await resolveSnapshot(repository, parseReference('app'));
    const out = join(home, 'out');

    const interruption = new AbortController();
    const onProgress = ({ phase }) => phase === 'Writing the layer' && interruption.abort();
    const interrupted = exportOverlaybd(repository, record, out, { settings, signal: interruption.signal, onProgress });
    await expect(interrupted).rejects.toMatchObject({ name: 'AbortError' });
    expect(existsSync(out)).toBe(false);

    await exportOverlaybd(repository, record, out, { settings, layerBytes: MiB });
    const layout = await readLayout(out);
    expect([layout.blobs.length, layout.diskDigest]).toEqual([3, diskDigest]);
  });

  it("keeps a layout's other tags, and refuses a folder that holds something else", async () => {
    const { home, snapyard } = await imported();
    const out = join(home, 'out');
    for (const destination of [`oci:${out}:v1`, out, out])
      await snapyard.ok('export', 'app', '--overlaybd', destination);
    const { manifests } = JSON.parse(readFileSync(join(out, 'index.json'), 'utf8'));
    expect(manifests.flatMap(({ annotations }) => Object.values(annotations))).toEqual(['v1', 'latest']);

    mkdirSync(join(home, 'mine'));
    writeFileSync(join(home, 'mine/notes'), '');
    expect((await snapyard.run('export', 'app', '--overlaybd', join(home, 'mine'))).status).toBe(2);
    expect(readdirSync(join(home, 'mine'))).toEqual(['notes']);
    expect((await snapyard.run('export', 'absent', '--overlaybd', join(home, 'new'))).status).toBe(3);
    expect(existsSync(join(home, 'new'))).toBe(false);
  });

  it('pushes the same image to a registry, and uploads no blob twice', async () => {
    const { home, snapyard, diskDigest } = await imported();
    await using registry = await startDockerRegistry();
    await using front = await startFront(registry.host);
    const first = await snapyard.json('export', 'app', '--overlaybd', `docker://${front.host}/team/app:obd`);
    const second = await snapyard.json('export', 'app', '--overlaybd', `docker://${front.host}/team/app:again`);
    expect(second.manifestDigest).toBe(first.manifestDigest);
    expect(front.requests.filter(({ method }) => method === 'POST')).toHaveLength(2);
    const pushed = `docker://${registry.host}/team/app@${first.manifestDigest}`;
    await skopeo('copy', '--preserve-digests', '--src-tls-verify=false', pushed, `oci:${home}/pulled:latest`);
    expect((await readLayout(join(home, 'pulled'))).diskDigest).toBe(diskDigest);
  });
});
