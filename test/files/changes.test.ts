// One image, and what the kernel then does to its disk: as a diff, as a patch, and as a layer.
import { execFileSync } from 'node:child_process';
import { linkSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { loadSettings, MiB } from '../../core/index.js';
import { OCI_MEDIA_TYPES, parsePlatform } from '../../formats/index.js';
import { diffFiles, openNode } from '../../node/index.js';
import { buildDisk } from '../builder/build-disk.js';
import { canMountDisks, diskTree, folderTree, inMountedDisk, withoutFields } from '../support/disk-tree.js';
import { skopeo, startDockerRegistry } from '../support/docker-registry.js';
import {
  addBlob,
  addImage,
  blobPath,
  dir,
  file,
  hardLink,
  symlink,
  writeIndex,
  writeLayout,
} from '../support/images.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { debugfs, formattedDisk, newHome, unpacked } from './fixture.js';

const LINES = Array.from({ length: 3000 }, (_, line) => `line ${line}\n`).join('');
const LAYERS = [
  [dir('big'), file('big/data', seededBytes(1, 8 * MiB)), file('big/in-place', seededBytes(2, 2 * MiB))],
  [
    ...[dir('app'), file('app/main.py', LINES), file('app/with space', 'a\n'), file('app/rewritten', LINES)],
    ...[file('app/latin1', Buffer.from('caf\xe9\n', 'latin1')), dir('app/old'), file('app/old/a', 'a\n')],
    ...[dir('etc'), file('etc/mode'), file('etc/same', 'same'), symlink('etc/link', 'same'), symlink('code', 'app')],
    ...[dir('links'), file('links/a', 'a'), hardLink('links/b', 'links/a'), dir('was-dir'), file('was-dir/x', 'x\n')],
    ...[file('was-file'), dir('touched')],
  ],
];
const CONFIG = { Env: ['A=b c'], User: '1000:1000', WorkingDir: '/app', Cmd: ['python3', 'main.py'] };

const ROLLOUT = `sed -i 's/^line 1500$/edited/' app/main.py; printf b >> 'app/with space'; seq 3000 > app/rewritten
  printf '\\351t\\351\\n' >> app/latin1; rm -r app/old was-dir was-file; mkdir -p app/new was-file; echo n > app/new/n
  echo f > was-dir; chmod 600 etc/mode; ln -sfn mode etc/link; mv links/b links/c; touch touched
  printf '\\033[2J\\n' > "$(printf 'app/\\033[2J\\nA x')"
  printf X | dd of=big/in-place bs=1 seek=1500000 conv=notrunc status=none; touch -d @1000000000 big/in-place`;

async function rollout() {
  const { home, library, cli } = await newHome();
  const [base, disk] = [writeLayout(scratchDir(), LAYERS, CONFIG), join(home, 'disk')];
  await library.build(base, { name: 'app:v1', boot: false, diskBytes: 32 * MiB });
  await library.export('app:v1', { diskFile: disk });
  inMountedDisk(disk, 'rw', ROLLOUT);
  await library.import({ name: 'app:v2', parent: 'app:v1', diskFile: disk });
  return { home, library, cli, base, tree: diskTree(disk) };
}

describe.runIf(canMountDisks() && hasPrograms('umoci', 'skopeo', 'docker-registry', 'patch'))('a changed disk', () => {
  it('is listed as docker diff would, with names as text, and without fetching what is equal', async () => {
    const { home, library, cli } = await rollout();
    expect((await cli.ok('files', 'diff', 'app:v1', 'app:v2')).stdout.split('\n')).toEqual([
      ...['C /app', 'A /app/\\x1b[2J\\x0aA x', 'C /app/latin1', 'C /app/main.py', 'A /app/new', 'A /app/new/n'],
      ...['D /app/old', 'C /app/rewritten', 'C /app/with space', 'C /big', 'C /big/in-place', 'C /etc', 'C /etc/link'],
      ...['C /etc/mode', 'C /links', 'D /links/b', 'A /links/c', 'C /was-dir', 'C /was-file', ''],
    ]);
    expect((await cli.ok('files', 'ls', 'app:v2', 'code')).stdout).toContain(' /code/\\x1b[2J\\x0aA x\n');
    expect(await cli.json('files', 'diff', 'app:v2', 'app:v1', 'app/new')).toEqual([
      { path: '/app/new', change: 'removed', type: 'directory' },
    ]);
    const input = (await cli.ok('files', 'cp', 'app:v2', '/links', '-')).bytes;
    expect(String(execFileSync('tar', ['-tv'], { input }))).toContain('links/c link to links/a');
    expect(await library.files.diff('app:v2', 'app:v2')).toEqual([]);
    await expect(library.files.diff('app:v1', 'app:v2', '/none')).rejects.toMatchObject({ code: 'no-such-file' });

    await using node = await openNode(loadSettings({ cacheDir: scratchDir() }, { SNAPYARD_HOME: home }));
    const { counters } = await node.cache();
    const paths: string[] = [];
    for (let resumeAfter: string | undefined, isDone = false; !isDone; ) {
      isDone = true;
      for await (const { row, place } of diffFiles(node, 'app:v1', 'app:v2', { resumeAfter })) {
        [resumeAfter, isDone] = [place, false];
        paths.push(row.path);
        break;
      }
    }
    expect(paths).toEqual((await library.files.diff('app:v1', 'app:v2')).map(({ path }) => path));
    expect(counters.values.storeBytes).toBeLessThan(MiB);
  });

  it('shows every change, even if the earlier disk has a false bitmap or link count', async () => {
    const [{ library }, root] = [await newHome(), scratchDir()];
    for (const folder of ['a', 'b', 'c']) mkdirSync(join(root, folder));
    for (const path of ['a/freed', 'b/linked']) writeFileSync(join(root, path), 'x');
    linkSync(join(root, 'b/linked'), join(root, 'c/linked'));
    const disk = formattedDisk('-b', '4096', '-d', root);
    debugfs(disk, 'freei /a/freed', 'sif /b/linked links_count 1');
    await library.import({ name: 'before', diskFile: disk });
    debugfs(disk, 'sif /a/freed uid 7', 'sif /b/linked uid 7');
    await library.import({ name: 'after', parent: 'before', diskFile: disk });

    const files = (await library.files.diff('before', 'after')).filter(({ type }) => type === 'file');
    expect(files.map(({ path }) => path)).toEqual(['/a/freed', '/b/linked', '/c/linked']);
  });

  it('gives a patch that turns the old files into the new', async () => {
    const { library, cli } = await rollout();
    const [before, after] = [scratchDir(), scratchDir()];
    await library.files.cp('app:v1', '/app', before);
    await library.files.cp('app:v2', '/app', after);
    const { bytes } = await cli.ok('files', 'diff', 'app:v1', 'app:v2', '/app', '--patch');
    expect(String(bytes)).toContain('--- a/app/main.py\n+++ b/app/main.py\n@@ -1498,7 +1498,7 @@\n');
    execFileSync('patch', ['-p1', '--batch'], { cwd: before, input: bytes });
    expect(withoutFields(folderTree(before), 'mtimeNs')).toEqual(withoutFields(folderTree(after), 'mtimeNs'));
    const [large] = await library.files.diff('app:v1', 'app:v2', '/big/in-place', { patch: true });
    expect(large?.patch).toMatch(/^File "\/big\/in-place" has changed, and is over 1/);
  });

  it("is exported as its base's layers and one that holds only the changes", async () => {
    const { library, cli, base, tree } = await rollout();
    const layout = join(scratchDir(), 'layout');
    const { digest } = await cli.json('export', 'app:v2', '--oci', `oci:${layout}:v2`, '--base', base);
    const [image, lower] = await Promise.all(
      [`${layout}:v2`, base].map(async (each) => JSON.parse(await skopeo('inspect', `oci:${each}`))),
    );
    expect(image).toMatchObject({ Digest: digest, Layers: [...lower.Layers, expect.any(String)], Env: CONFIG.Env });
    const members = execFileSync('tar', ['-tzf', blobPath(layout, image.Layers[2])], { encoding: 'utf8' }).split('\n');
    expect(members).toEqual(expect.arrayContaining(['app/.wh.old', 'links/a', 'links/.wh.b', 'touched/']));
    expect(members.filter((member) => /big\/data|etc\/same|lost|old\//.test(member))).toEqual([]);
    expect(folderTree(unpacked(layout, 'v2'))).toEqual(tree);
    expect(diskTree(await buildDisk(layout, { sizeBytes: 32 * MiB }))).toEqual(tree);

    await library.exportOci('app:v1', `oci:${layout}:v1`, { base });
    const { Layers } = JSON.parse(await skopeo('inspect', `oci:${layout}:v1`));
    expect(execFileSync('tar', ['-tzf', blobPath(layout, Layers[2])])).toHaveLength(0);
  });

  it('is the same image in a layout, either archive and a registry, with its settings', async () => {
    const { library, cli } = await rollout();
    await using registry = await startDockerRegistry();
    const out = scratchDir();
    const digests = new Set<string>();
    for (const place of [
      `oci:${out}/layout:v1`,
      `oci-archive:${out}/oci.tar`,
      `docker-archive:${out}/docker.tar`,
      `docker://${registry.host}/app:v1`,
    ]) {
      digests.add((await cli.json('export', 'app:v1', '--oci', place, '--insecure-registries', registry.host)).digest);
      await skopeo('copy', '-q', '--src-tls-verify=false', place, `dir:${scratchDir()}`);
      expect(JSON.parse(await skopeo('inspect', '--config', '--tls-verify=false', place)).config).toEqual(CONFIG);
    }
    expect(digests.size).toBe(1);
    expect(await skopeo('list-tags', `docker-archive:${out}/docker.tar`)).toContain('docker.io/library/app:v1');
    await library.build(`${out}/docker.tar`, { name: 'again', boot: false });
    expect(await library.files.diff('app:v1', 'again')).toEqual([]);
  });

  it('keeps every tag when several exports write one layout', async () => {
    const { library } = await newHome();
    const [layout, tags] = [join(scratchDir(), 'layout'), ['a', 'b', 'c']];
    await library.build(writeLayout(scratchDir(), [[file('a')]]), { name: 'app', boot: false });
    await Promise.all(tags.map((tag) => library.exportOci('app', `oci:${layout}:${tag}`)));
    const listed = String(execFileSync('umoci', ['ls', '--layout', layout]));
    expect(listed.trim().split('\n').sort()).toEqual(tags);
  });

  it('refuses what cannot be exported, and leaves no output', async () => {
    const { home, library, cli, base } = await rollout();
    const [out, root] = [scratchDir(), join(scratchDir(), 'root')];
    mkdirSync(root);
    writeFileSync(join(root, '.wh.name'), '');
    await library.build(root, { name: 'marker', boot: false });
    const failure = (ref: string, place: string, options = {}) =>
      library.exportOci(ref, place, options).catch(({ code }) => code);
    expect(await failure('marker', `oci-archive:${out}/a.tar`)).toBe('unsupported-entry');
    expect(await failure('app:v2', `oci:${out}/b`, { base: root })).toBe('bad-source');
    expect(await failure('app:v2', `docker-archive:${out}/none/c.tar`)).toBe('bad-output');
    expect(await failure('app:v2', 'oci-archive:')).toBe('bad-output');
    expect(await failure('app:v2', `${out}/app.tar`)).toBe('bad-output');
    expect(await failure('app:v2', `oci:${out}/f:two words`)).toBe('bad-output');
    const [foreign, platform] = [scratchDir(), parsePlatform('linux/s390x')];
    const manifests = [{ ...addImage(foreign, [[file('a')]], {}, platform), platform }];
    writeIndex(foreign, { latest: addBlob(foreign, OCI_MEDIA_TYPES.index, { schemaVersion: 2, manifests }) });
    await expect(library.exportOci('app:v2', `oci:${out}/g`, { base: foreign })).rejects.toMatchObject({
      code: 'missing-platform',
      hint: expect.stringContaining('leave out --base'),
    });
    const layer = blobPath(base, JSON.parse(await skopeo('inspect', `oci:${base}`)).Layers[1]);
    writeFileSync(layer, readFileSync(layer).fill(7, 4, 5));
    expect(await failure('app:v2', `oci:${out}/d`, { base })).toBe('digest-mismatch');
    expect((await cli.run('export', 'app:v2', '--base', base, '--disk-file', `${out}/e`)).status).toBe(2);
    expect(readdirSync(out)).toEqual([]);
    expect(readdirSync(join(home, 'state/staging'))).toEqual([]);
  });
});
