import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { StepError } from '../../builder/index.js';
import { readListFile } from '../../cli/list-file.js';
import { ProgressBar } from '../../cli/progress-bar.js';
import { type Progress, realWorld } from '../../core/index.js';
import { openSnapyard } from '../../index.js';
import { Estimate } from '../../node/build-list/estimate.js';
import { RateLimits } from '../../node/build-list/rate-limits.js';
import { type Turn, Turns } from '../../node/build-list/turns.js';
import { TransientFailure } from '../../registry/index.js';
import { startDaemon } from '../server/daemon.js';
import { commandLine } from '../support/cli.js';
import { type DockerRegistry, startDockerRegistry } from '../support/docker-registry.js';
import { addImage, file, tar, writeIndex } from '../support/images.js';
import { type RegistryFront, startFront } from '../support/registry-front.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const PATIENCE = { timeout: 100_000, interval: 50 };

function listFile(content: string | Buffer) {
  const path = join(scratchDir(), 'list.txt');
  writeFileSync(path, content);
  return path;
}

function fakeClock() {
  let nowMs = 0;
  const sleeps: number[] = [];
  const sleep = async (ms: number) => {
    sleeps.push(ms);
    nowMs += ms;
  };
  return { ...realWorld, nowMs: () => nowMs, sleep, sleeps };
}

describe('a list file', () => {
  const written = '\ufeff# tasks\r\n\r\n  a:1\tone \r\n./my é/x.tar   two:2 # why\r\n \t\r\n"./a #b" three\r./c#d four';

  it.each(['utf8', 'utf16le'] as const)('is read as people write it, in %s', async (encoding) => {
    const list = await readListFile(listFile(Buffer.from(written, encoding)), new AbortController().signal);
    expect([...list]).toEqual([
      { source: 'a:1', name: 'one', place: 'line 3' },
      { source: './my é/x.tar', name: 'two:2', place: 'line 4' },
      { source: './a #b', name: 'three', place: 'line 6' },
      { source: './c#d', name: 'four', place: 'line 7' },
    ]);
  });

  it.each([
    ['alone', /line 3 of the list: "alone" is not a source and a name/],
    ['"./a b"', /line 3 .* is not a source and a name/],
    ['image Bad_Name', /line 3 .* is not a valid name/],
    ['image build-cache/x', /line 3 .* step cache/],
    ['image name surplus', /line 3 .* is not an image name/],
    ['image first:latest', /line 3 of the list: first:latest is also the name in line 1/],
  ])('has the line %s named before anything is built', async (line, said) => {
    const [cli, tree] = [commandLine(scratchDir()), scratchDir()];
    const { status, stdout, stderr } = await cli.run(
      'build',
      '--list',
      listFile(`${tree} first\n\n${line}\n`),
      '--no-boot',
      '--json',
    );
    expect({ status, stdout }).toEqual({ status: 2, stdout: '' });
    expect(stderr).toMatch(said);
    expect(readdirSync(cli.env.SNAPYARD_HOME)).toEqual([]);
  });

  it('is refused when it is missing, endless, or given with what does not fit it', async () => {
    const cli = commandLine(scratchDir());
    for (const [status, said, ...args] of [
      [3, 'There is no file', '--list', join(scratchDir(), 'absent')],
      [2, 'over 256.0 MiB', '--list', '/dev/zero'],
      [2, 'Leave out SOURCE', '--list', '-', '--name', 'a'],
      [2, 'needs a boot', '--list', '-', '--no-boot', '--start-cmd', 'true'],
      [2, 'need a list', 'image', '--name', 'a', '--jobs', '2'],
    ] as const) {
      expect(await cli.run('build', ...args)).toMatchObject({ status, stderr: expect.stringContaining(said) });
    }
  });

  it('comes from standard input, with folders and archives whose paths have spaces', async () => {
    const [cli, tree] = [commandLine(scratchDir()), join(scratchDir(), 'my tree')];
    mkdirSync(tree);
    writeFileSync(`${tree}.tar`, tar([file('etc/a', 'a')]));
    const child = cli.start('build', '--list', '-', '--no-boot', '--jobs', '1');
    child.stdin.end(`${tree} folder\n${tree}.tar archive\n`);
    const [stdout, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
    expect(status).toBe(0);
    expect(stdout.trim().split('\n').sort()).toEqual(
      (await cli.json('ls')).map(({ name, id }) => `${name}:latest is ${id}`).sort(),
    );
  });
});

it('gives no slot to an image whose layer is under way, and starts a new family before single images', async () => {
  const turns = new Turns(2);
  const begun = new Map<string, Turn>();
  for (const image of ['a1', 'a2', 'a3', 'b1', 'b2']) {
    void turns.take(['base', image[0], image]).then((turn) => begun.set(image, turn));
  }
  const end = async (image: string, isBuilt: boolean) => {
    await Promise.resolve();
    if (isBuilt) begun.get(image)!.markBuilt();
    begun.get(image)![Symbol.dispose]();
    await Promise.resolve();
    return [...begun.keys()];
  };
  expect(await end('a1', false)).toEqual(['a1', 'a2']);
  expect(await end('a2', true)).toEqual(['a1', 'a2', 'b1', 'a3']);
  expect(await end('a3', true)).not.toContain('b2');
  expect(await end('b1', true)).toContain('b2');
});

it('waits as long as a registry asks, else longer and longer, and gives up after a day', async () => {
  const clock = fakeClock();
  const limits = new RateLimits(clock, new AbortController().signal);
  const refusal = (waitMs?: number) => new TransientFailure('registry-rate-limit', 'Too many.', 'Wait.', waitMs);
  const refusals = [refusal(), refusal(), refusal(), new StepError(0, undefined, refusal(6 * 3_600_000))];
  await limits.outlast('host', async () => refusals.length > 0 && Promise.reject(refusals.shift()));
  expect(clock.sleeps).toEqual([10_000, 10_000, 20_000, 6 * 3_600_000]);
  await expect(limits.outlast('host', () => Promise.reject(refusal(5 * 3_600_000)))).rejects.toThrow('Too many.');
  expect(clock.sleeps).toHaveLength(8);
});

it('estimates from the latest images, and shows that in the bar', async () => {
  const clock = fakeClock();
  const estimate = new Estimate(1500, clock);
  for (let image = 0; image < 1200; image++) {
    await clock.sleep(image < 1000 ? 1 : 2000);
    estimate.countOne();
  }
  const terminal = { isTTY: true, columns: 80, write: vi.fn() };
  const { done, remainingMs } = estimate;
  new ProgressBar(terminal as never).show({ phase: 'Building', done, total: 1500, unit: 'images', remainingMs });
  expect(terminal.write.mock.calls[0][0]).toMatch(/Building \[=+ +\] 1200 of 1500 images, about 10 min left$/);
});

describe.runIf(hasPrograms('docker-registry', 'skopeo'))('a list of images in a registry', () => {
  const TAGS = ['a1', 'b1', 'a2', 'b2', 'a3', 'b3'];
  let registry: DockerRegistry;
  let layout: string;

  beforeAll(async () => {
    registry = await startDockerRegistry();
    layout = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    const layersOf = (tag: string) => ['base', tag[0], tag].map((name) => [file(name, seededBytes(name, 50_000))]);
    writeIndex(layout, Object.fromEntries(TAGS.map((tag) => [tag, addImage(layout, layersOf(tag))])));
    for (const tag of TAGS) await registry.fill(`oci:${layout}:${tag}`, `tasks:${tag}`);
  });
  afterAll(async () => {
    await registry?.[Symbol.asyncDispose]();
    rmSync(layout, { recursive: true, force: true });
  });

  const building = ({ host }: { host: string }, tags = TAGS) => {
    const lines = tags.map((tag) => `docker://${host}/tasks:${tag} task:${tag}\n`);
    return ['build', '--no-boot', '--list', listFile(lines.join(''))];
  };
  const asked = (front: RegistryFront, kind: string) =>
    front.requests.flatMap(({ url }) => (url?.includes(kind) ? [url] : []));
  const builtOf = (results: Array<{ tag: string; unchanged: boolean }>) =>
    results.filter(({ unchanged }) => !unchanged).map(({ tag }) => tag);

  it('fetches each manifest and layer once, goes on after failures, and ends with a table of them', async () => {
    await using front = await startFront(registry.host);
    const cli = commandLine(scratchDir());
    const tags = ['absent', ...TAGS, 'gone'];
    const { status, stdout, stderr } = await cli.run(...building(front, tags), '--json');
    expect(status).toBe(3);
    expect(JSON.parse(stdout)).toMatchObject(
      tags.map((tag) => ({
        source: `docker://${front.host}/tasks:${tag}`,
        name: 'task',
        tag,
        ...(TAGS.includes(tag) ? { id: expect.any(String) } : { error: expect.stringContaining('does not have') }),
      })),
    );
    expect(stderr).toMatch(
      /NAME +SOURCE +ERROR\ntask:absent .*does not have.*\ntask:gone .*\nerror: 2 of 8 images failed/,
    );
    expect(asked(front, '/manifests/')).toHaveLength(tags.length);
    // The base, two families, and each image's own layer and config.
    expect(asked(front, '/blobs/')).toHaveLength(3 + 2 * TAGS.length);
    await cli.ok('build', `oci:${layout}:b3`, '--name', 'alone', '--no-boot', '--no-cache');
    expect((await cli.json('diff', 'alone', 'task:b3')).parts.disk.differentBytes).toBe(0);
  });

  it('builds again only what is missing or has changed, even when the build cache is gone', async () => {
    await using front = await startFront(registry.host);
    await registry.fill(`oci:${layout}:a1`, 'tasks:moving');
    const cli = commandLine(scratchDir());
    const command = building(front, ['a2', 'b1', 'moving']);
    const [first] = await cli.json(...command);
    await cli.ok('rm', 'task:b1');
    await cli.ok('prune', '--grace', '0s', '--build-cache-age', '0s');
    await registry.fill(`oci:${layout}:a3`, 'tasks:moving');
    front.requests.length = 0;
    expect(builtOf(await cli.json(...command, '--skip-existing'))).toEqual(['b1']);
    expect(asked(front, '/manifests/')).toHaveLength(1);
    const again = await cli.json(...command);
    expect(again[0]).toEqual({ ...first, unchanged: true });
    expect(builtOf(again)).toEqual(['moving']);
    expect(builtOf(await cli.json(...command, '--label', 'a=b'))).toHaveLength(3);
  });

  it("waits out a rate limit that outlasts a request's own retries, on a manifest or a layer", async () => {
    await Promise.all(
      [0, 2].map(async (servedFirst) => {
        await using front = await startFront(registry.host);
        let refusals = 0;
        front.handle = ({ url, forward, answer }) =>
          url === front.requests[servedFirst]?.url && refusals++ < 6 ? answer(429, { 'retry-after': '1' }) : forward();
        const { stdout, stderr } = await commandLine(scratchDir()).ok(...building(front, ['a1']));
        expect(stderr).toMatch(/limits the rate.* Its images wait for 1 s/);
        expect(stdout).toMatch(/^task:a1 is /);
      }),
    );
  });

  it.each(['SIGKILL', 'SIGINT'] as const)('carries on after %s and a prune', async (signal) => {
    await using front = await startFront(registry.host);
    const cli = commandLine(scratchDir());
    const child = cli.start(...building(front), '--jobs', '2');
    const closed = once(child, 'close');
    const [line] = await once(child.stdout, 'data');
    front.handle = () => child.killed || child.kill(signal);
    expect(await closed).toEqual(signal === 'SIGINT' ? [130, null] : [null, signal]);
    front.handle = ({ forward }) => forward();
    await cli.ok('check', '--read-data');
    const [results] = await Promise.all([
      cli.json(...building(front)),
      cli.ok('prune', '--grace', '0s', '--build-cache-age', '0s'),
    ]);
    const [, tag, id] = /^task:(\w+) is (\S+)/.exec(String(line))!;
    expect(results).toContainEqual(expect.objectContaining({ tag, id, unchanged: true }));
    expect(builtOf(results)).not.toEqual([]);
    expect(await cli.json('ls', 'task')).toHaveLength(TAGS.length);
    await cli.ok('check', '--read-data');
  });

  it('reports progress to a program, in images', async () => {
    await using library = await openSnapyard({ home: scratchDir() });
    const seen: Progress[] = [];
    const images = ['a1', 'a2'].map((tag) => ({ source: `oci:${layout}:${tag}`, name: tag }));
    await library.buildList(images, { boot: false, onProgress: (progress) => seen.push(progress) });
    expect(seen.find(({ done }) => done === 1)?.remainingMs).toBeGreaterThan(0);
    expect(seen.at(-1)).toEqual({ phase: 'Building', done: 2, total: 2, unit: 'images', remainingMs: 0 });
  });

  it.runIf(hasRoot())('reuses through the API the layers that another builder has kept', async () => {
    await using front = await startFront(registry.host);
    await using daemon = await startDaemon(scratchDir(), { SNAPYARD_NETWORK: 'user' });
    await daemon.cli.ok('build', `oci:${layout}:a1`, '--name', 'first', '--no-boot');
    const images = [{ source: `${front.host}/tasks:a2`, name: 'second' }];
    const { id } = (await daemon.call('POST', '/repository/builds', { images, boot: false })).body;
    const result = async () => (await daemon.call('GET', `/jobs/${id}`)).body.result;
    await expect.poll(result, PATIENCE).toMatchObject({ images: [{ unchanged: false }] });
    // Its config and its own layer.
    expect(asked(front, '/blobs/')).toHaveLength(2);
  });

  it.runIf(hasRoot())("gives the API's callers none of the node's files, and its ports only to an admin", async () => {
    await using daemon = await startDaemon(scratchDir(), { SNAPYARD_NETWORK: 'user' });
    const { key } = await daemon.cli.json('key', 'add', 'someone', '--role', 'user');
    const post = (source: string, headers?: Record<string, string>) =>
      daemon.call('POST', '/repository/builds', { images: [{ source, name: 'a' }], boot: false }, headers);
    for (const path of [layout, `oci:${layout}:a1`]) expect((await post(path)).body.error_code).toBe('bad-image-name');
    await expect
      .poll(async () => (await post(`${registry.host}/tasks:a1`, { 'x-api-key': key })).status, PATIENCE)
      .toBe(403);
    // This is a folder where the daemon runs, and also the name of an image.
    const { id } = (await post('scripts')).body;
    const result = async () => (await daemon.call('GET', `/jobs/${id}`)).body.result;
    await expect.poll(result, PATIENCE).toMatchObject({ images: [{ errorCode: 'no-mirror' }] });
  });
});
