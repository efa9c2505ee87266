import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { vmmsOf } from '../../bench/processes.js';
import { MiB } from '../../core/index.js';
import { openSnapyard } from '../../index.js';
import { writeFiles } from '../builder/build-recipe.js';
import { PATIENCE } from '../cluster/test-cluster.js';
import { testHomes } from '../runtime/test-template.js';
import { type DockerRegistry, startDockerRegistry } from '../support/docker-registry.js';
import { addImage, file, writeIndex } from '../support/images.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { withBaseTemplate, writeRootFileSystem } from './base-template.js';
import { startDaemon, type TestDaemon } from './daemon.js';

const canRun = hasRoot() && hasPrograms('qemu-system-x86_64', 'busybox', 'docker-registry', 'skopeo');

describe.runIf(canRun)('a start from an image, or at a size of its own', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let registry: DockerRegistry;
  let daemon: TestDaemon;
  let layout: string;

  const SIZES = `echo $(nproc) $(awk '/MemTotal/ { print int($2 / 65536) }' /proc/meminfo) $(cat /sys/block/vda/vda1/size)`;
  /** The kernel keeps some of the memory, so that is counted in whole 64 MiB, less one. */
  const sizes = (cpus: number, memoryMB: number, diskMB: number) => `${cpus} ${memoryMB / 64 - 1} ${diskMB * 2048}`;
  const imageOf = (tag: string) => `${registry.host}/task:${tag}`;
  const create = (request: object) => daemon.call('POST', '/v2/sandboxes', { timeout: 900, ...request });
  const sh = async (id: string, script: string, on = daemon) =>
    (await on.cli.ok('sandbox', 'exec', id, '--', 'sh', '-c', script)).stdout.trim();
  const buildCount = async () => (await daemon.call('GET', '/jobs')).body.length;

  beforeAll(async () => {
    homes = await testHomes({ SNAPYARD_MAX_MEMORY: '2G', SNAPYARD_IMAGE_METADATA_KEY: 'image' });
    await withBaseTemplate(homes.folder);
    const root = join(homes.folder, 'root');
    writeRootFileSystem(root);
    const plain = execFileSync('tar', ['-c', '-C', root, '.'], { maxBuffer: 64 * MiB });
    layout = join(homes.folder, 'task.oci');
    const task = (name: string, platform?: { os: string; architecture: string }) =>
      addImage(layout, [{ plain, stored: gzipSync(plain) }, [file('task', name)]], { Env: [`TASK=${name}`] }, platform);
    writeIndex(layout, { a: task('a'), b: task('b'), other: task('other', { os: 'linux', architecture: 'riscv64' }) });
    registry = await startDockerRegistry();
    for (const tag of ['a', 'b', 'other']) await registry.fill(`oci:${layout}:${tag}`, `task:${tag}`);
    daemon = await startDaemon(homes.newHome(), homes.variables);
  });
  afterAll(async () => {
    await daemon?.stop();
    await registry?.[Symbol.asyncDispose]();
    homes?.remove();
  });

  it('gives each bad request its own error, and leaves no sandbox', async () => {
    writeFileSync(join(homes.folder, 'noise'), Buffer.alloc(MiB, 1));
    await daemon.cli.ok('import', '--name', 'noise', '--disk-file', join(homes.folder, 'noise'));
    // First, while this node has never built.
    expect((await create({ templateID: 'noise', diskSizeMB: 9000 })).body.error_code).toBe('unsupported-disk');
    const withNoBuild: Array<[object, string]> = [
      [{}, 'invalid-request'],
      [{ templateID: 'base', image: imageOf('a') }, 'invalid-request'],
      [{ image: imageOf('missing') }, 'image-not-found'],
      [{ image: `${layout}:a` }, 'bad-image-name'],
      [{ image: imageOf('a'), memoryMB: 4096 }, 'too-large-for-node'],
      [{ image: imageOf('a'), memoryMB: 16 }, 'bad-machine-size'],
      [{ image: imageOf('a'), cpuCount: 33 }, 'bad-machine-size'],
      [{ image: imageOf('a'), diskSizeMB: 2 ** 40 }, 'disk-too-large'],
      [{ image: imageOf('a'), envVars: { '=': '' } }, 'bad-variable'],
      [{ templateID: 'base', cpuCount: 2 }, 'size-is-fixed'],
      [{ templateID: 'base', diskSizeMB: 9000 }, 'size-is-fixed'],
    ];
    for (const path of ['data', '/', '/proc/x', '/a/../dev'])
      withNoBuild.push([{ templateID: 'base', drives: [{ templateID: 'base', path }] }, 'bad-drive']);
    const drive = { templateID: 'noise', path: '/data' };
    withNoBuild.push(
      [{ templateID: 'base', drives: [drive, drive] }, 'bad-drive'],
      [{ templateID: 'base', drives: [{ ...drive, templateID: 'missing' }] }, 'name-not-found'],
      [{ templateID: 'base', drives: [drive] }, 'not-ext4'],
      [{ templateID: 'noise', memoryMB: 192 }, 'not-ext4'],
    );
    for (const [request, code] of withNoBuild) expect((await create(request)).body.error_code).toBe(code);
    expect(await buildCount()).toBe(1);
    for (const [request, code] of [
      [{ image: imageOf('other') }, 'wrong-platform'],
      [{ image: imageOf('a'), diskSizeMB: 1 }, 'disk-too-small'],
    ] as const)
      expect((await create(request)).body.error_code).toBe(code);

    const { key } = await daemon.cli.json('key', 'add', 'trainer', '--role', 'user');
    for (const request of [{ image: imageOf('a') }, { templateID: 'base', metadata: { image: imageOf('a') } }])
      expect((await daemon.call('POST', '/sandboxes', request, { 'x-api-key': key })).status).toBe(403);
    expect(await daemon.cli.json('sandbox', 'ls')).toEqual([]);
  });

  it('boots a template with a larger disk, which stores next to nothing', async () => {
    const storedBytes = async () => (await daemon.cli.json('du')).storedBytes;
    // The first resize also makes the blank of the VM that replays the journal.
    await daemon.cli.ok('run', 'base', '--boot', '--disk-size', '5G', '--', 'true');
    const before = await storedBytes();
    const { id, template } = await daemon.cli.json('sandbox', 'create', 'base', '--boot', '--disk-size', '64G');
    expect(template).toBe('base:latest');
    expect(await sh(id, `${SIZES}; test $(stat -f -c %a /) -gt 15000000`)).toBe(sizes(1, 192, 65_536));
    expect((await storedBytes()) - before).toBeLessThan(MiB);
    await daemon.cli.ok('sandbox', 'rm', id);
  });

  it('takes extra drives through a fork, a pause without memory, a prune and a snapshot', async () => {
    await daemon.cli.ok(
      'build',
      writeFiles(join(homes.folder, 'set'), { rows: 'data' }),
      '--name',
      'set:v1',
      '--no-boot',
    );
    const drives = ['--drive', 'set:v1:/sets/a b:ro', '--drive', 'set:v1:/scratch'];
    const { id } = await daemon.cli.json('sandbox', 'create', 'base', ...drives);
    expect(
      await sh(id, 'cat "/sets/a b/rows"; touch "/sets/a b/x" 2>/dev/null || echo +; echo more >> /scratch/rows'),
    ).toBe('data+');
    const [{ sandbox }] = (await daemon.call('POST', `/sandboxes/${id}/fork`, { timeout: 900 })).body;
    await daemon.cli.ok('sandbox', 'rm', id);
    await daemon.cli.ok('sandbox', 'pause', sandbox.sandboxID, '--no-memory', '--wait');
    await daemon.cli.ok('rm', 'set:v1');
    await daemon.cli.ok('prune', '--grace', '0s');
    await daemon.cli.ok('sandbox', 'resume', sandbox.sandboxID);
    // The agent cannot reach a covered drive by its path.
    await sh(sandbox.sandboxID, 'echo last >> /scratch/rows; mount -t tmpfs cover /scratch');
    await daemon.call('POST', `/sandboxes/${sandbox.sandboxID}/snapshots`, { name: 'saved', memory: false });
    await daemon.cli.ok('sandbox', 'rm', sandbox.sandboxID);
    const exported = join(homes.folder, 'saved.disk');
    await daemon.cli.ok('export', 'saved', '--disk-file', exported);
    await daemon.cli.ok('import', '--name', 'saved', '--parent', 'saved', '--disk-file', exported);
    const { stdout } = await daemon.cli.ok('run', 'saved', '--', 'cat', '/scratch/rows', '/sets/a b/rows');
    expect(stdout).toBe('datamore\nlast\ndata');
    await daemon.cli.ok('rm', 'saved');
  });

  it('keeps its own size when it goes back to a template that has memory', async () => {
    const flags = ['--boot', '--memory', '256M', '--on-loss', 'roll-back'];
    const { id } = await daemon.cli.json('sandbox', 'create', 'base', ...flags);
    process.kill(vmmsOf(daemon.pid)[0].pid, 'SIGKILL');
    await expect.poll(async () => (await daemon.call('GET', `/sandboxes/${id}`)).body.state, PATIENCE).toBe('paused');
    await daemon.cli.ok('sandbox', 'resume', id);
    expect(await sh(id, SIZES)).toBe(sizes(1, 256, 4096));
    await daemon.cli.ok('sandbox', 'rm', id);
  });

  it('shares one build, also with a caller that left, finds it again, and resumes elsewhere with no name left', async () => {
    const before = await buildCount();
    const size = { memoryMB: 192, diskSizeMB: 1024 };
    const leaving = new AbortController();
    const [headers, body] = [{ 'x-api-key': daemon.key }, JSON.stringify({ image: imageOf('a'), ...size })];
    const left = fetch(`${daemon.url}/sandboxes`, { method: 'POST', headers, body, signal: leaving.signal });
    await expect.poll(buildCount, { ...PATIENCE, interval: 10 }).toBe(before + 1);
    leaving.abort();
    await expect(left).rejects.toThrow();
    const [first, second] = await Promise.all([
      create({ image: imageOf('a'), cpuCount: 2, ...size }),
      create({ templateID: 'missing', metadata: { image: `docker://${imageOf('a')}` }, ...size }),
    ]);
    expect(first.body).toMatchObject({ image: imageOf('a'), cpuCount: 2, ...size, buildID: second.body.buildID });
    expect(await buildCount()).toBe(before + 1);
    const id = first.body.sandboxID;
    expect(await sh(id, `${SIZES}; cat /task; echo $TASK`)).toBe(`${sizes(2, 192, 1024)}\naa`);
    await daemon.cli.ok('sandbox', 'rm', second.body.sandboxID);

    // The same image as a file is found by its digest, and no prune takes it while it is in use.
    await daemon.cli.ok('prune', '--grace', '0s');
    const local = await daemon.cli.json('sandbox', 'create', '--image', `${layout}:a`, '--disk-size', '1G');
    expect(local.templateId).toBe(first.body.buildID);
    await daemon.cli.ok('sandbox', 'rm', local.id);

    const pid = await sh(id, 'echo kept > /file; setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!');
    await daemon.cli.ok('sandbox', 'pause', id, '--wait');
    await daemon.cli.ok('rm', 'base', 'noise');
    await daemon.cli.ok('prune', '--grace', '0s', '--build-cache-age', '0s');
    expect(await daemon.cli.json('ls', '--all')).toEqual([]);
    await using other = await startDaemon(homes.newHome(), homes.variables);
    await other.cli.ok('sandbox', 'resume', id);
    expect(await sh(id, `cat /task /file; tr '\\0' ' ' </proc/${pid}/cmdline`, other)).toBe('akept\nsleep 9999');
    await other.cli.ok('sandbox', 'rm', id);
  });

  it('runs a command in an image, from the command line and the library', async () => {
    const flags = ['--image', imageOf('b'), '--memory', '192M', '--no-internet'];
    const { SNAPYARD_REPO: repo, SNAPYARD_KERNEL: kernel } = homes.variables;
    await using snapyard = await openSnapyard({ home: homes.newHome(), repo, kernel });
    const [command, call] = await Promise.all([
      daemon.cli.ok('run', ...flags, '--', 'cat', '/task'),
      snapyard.run({ image: `${layout}:b` }, ['sh', '-c', SIZES], { memoryBytes: 192 * MiB, diskBytes: 512 * MiB }),
    ]);
    expect([command.stdout, call.stdout.trim()]).toEqual(['b', sizes(1, 192, 512)]);
  });
});
