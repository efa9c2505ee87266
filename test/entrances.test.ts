// Each use case goes through the command line, the library and the API, as far as they offer it.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { EXIT_CODES } from '../core/errors.js';
import { MiB } from '../core/index.js';
import { openSnapyard, type Snapyard } from '../index.js';
import { writeFiles } from './builder/build-recipe.js';
import { VM_PROGRAMS } from './runtime/guest-bench.js';
import { enterOwnHost } from './runtime/own-host.js';
import { withBaseTemplate } from './server/base-template.js';
import { startDaemon, type TestDaemon } from './server/daemon.js';
import { commandLine } from './support/cli.js';
import { startDockerRegistry } from './support/docker-registry.js';
import { file, writeLayout } from './support/images.js';
import { hasPrograms, hasRoot } from './support/requirements.js';
import { scratchDir, seededBytes } from './support/scratch.js';
import { filesUnder, flipBit } from './support/stored-files.js';

const DISK = seededBytes('disk', MiB);
/** In the pack's last frame. */
const OFFSET = MiB - 1000;
const P2P = { SNAPYARD_P2P: 'on', SNAPYARD_P2P_SECRET: 'the secret of this test' };
const PATIENCE = { timeout: 200_000, interval: 50 };

/** What an entrance gave: a value, or a failure as an exit status and its words. */
type Outcome = { value?: unknown; status?: number; said?: string };

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS, 'bash'))('every entrance', () => {
  let folder: string;
  let cli: ReturnType<typeof commandLine>;
  let library: Snapyard;
  let daemon: TestDaemon;
  let id: string;
  let diskFile: string;
  let packOfApp: string;

  beforeAll(async () => {
    enterOwnHost();
    folder = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
    const repository = join(folder, 'repository');
    const variables = { ...(await withBaseTemplate(folder)), SNAPYARD_REPO: repository, ...P2P };
    cli = commandLine(join(folder, 'cli'), variables);
    Object.assign(process.env, variables);
    library = await openSnapyard({ home: join(folder, 'library') });
    daemon = await startDaemon(join(folder, 'daemon'), variables);

    const packs = join(repository, 'packs');
    const earlier = filesUnder(packs);
    diskFile = join(folder, 'disk');
    writeFileSync(diskFile, DISK);
    ({ id } = await commandLine(folder).json('import', '--name', 'app:1', '--disk-file', diskFile, '--label', 'a=b'));
    packOfApp = join(packs, filesUnder(packs).find((name) => !earlier.includes(name))!);
  });
  afterAll(async () => {
    await Promise.all([daemon?.stop(), library?.close()]);
    rmSync(folder, { recursive: true, force: true });
  });

  async function viaCli(...args: string[]): Promise<Outcome> {
    const isRaw = ['cat', 'run'].includes(args[0]);
    const { status, bytes, stdout, stderr } = await (isRaw ? cli.run(...args) : cli.run(...args, '--json'));
    const [, message, hint] = /^error: (.*)\n(.*)$/m.exec(stderr) ?? [];
    if (message) return { status, said: `${message} ${hint}` };
    return {
      value: args[0] === 'run' ? { status, stdout, stderr } : isRaw ? bytes.toString('hex') : JSON.parse(stdout),
    };
  }

  const viaLibrary = (call: Promise<unknown>): Promise<Outcome> =>
    call.then(
      (value) => (value === undefined ? {} : { value: Buffer.isBuffer(value) ? value.toString('hex') : value }),
      ({ exitCode, message, hint }) => ({ status: exitCode, said: `${message} ${hint}` }),
    );

  const failed = ({ kind, message }) => ({ status: EXIT_CODES[kind], said: message });

  async function jobOutcome(jobId: string): Promise<Outcome> {
    const read = async () => (await daemon.call('GET', `/jobs/${jobId}`)).body;
    await vi.waitUntil(async () => (await read()).endedAt, PATIENCE);
    const { result, error } = await read();
    return error ? failed(error) : { value: result };
  }

  async function viaApi(method: string, path: string, json?: object, headers?: Record<string, string>) {
    const { status, body, bytes } = await daemon.call(method, `/repository/${path}`, json, headers);
    if (status >= 400) return failed(body);
    if (status === 202) return jobOutcome(body.id);
    return status === 204 ? {} : { value: path.includes('/parts/') ? bytes.toString('hex') : body };
  }

  /** The first is the command line's, which shows the most. What the others show must be the same there. */
  async function alike(...calls: Array<Promise<Outcome> | Outcome>) {
    const [first, ...others] = await Promise.all(calls);
    for (const other of others) {
      expect(other.said).toBe(first.said);
      expect(first).toMatchObject(other);
    }
    return first;
  }

  const namesLike = async (pattern: string) => (await library.ls(pattern)).map(({ name, tag }) => `${name}:${tag}`);

  const catting = (ref: string, part = 'disk') =>
    alike(
      viaCli('cat', ref, part, '--offset', String(OFFSET), '--length', '200'),
      viaLibrary(buffer(library.cat(ref, part, { offset: OFFSET, length: 200 }))),
      viaApi('GET', `refs/${ref}/parts/${part}`, undefined, { range: `bytes=${OFFSET}-${OFFSET + 199}` }),
    );
  const inspecting = (ref: string) =>
    alike(viaCli('inspect', ref), viaLibrary(library.inspect(ref)), viaApi('GET', `refs/${ref}`));
  /** Peers fetch for each other, so which of two pulls at once gets a frame from where is chance. */
  const withoutSources = ({ value, ...failure }: Outcome): Outcome => {
    const { fetchedBytes: _fetched, peerBytes: _fromPeers, ...rest } = (value ?? {}) as Record<string, unknown>;
    return value ? { value: rest } : failure;
  };
  const pulling = (ref: string) => alike(viaCli('pull', ref), viaApi('POST', 'pull', { ref }).then(withoutSources));
  const tagging = async (ref: string, name: string) =>
    alike(
      await viaCli('tag', ref, name),
      await viaLibrary(library.tag(ref, name)),
      await viaApi('PUT', `refs/${encodeURIComponent(name)}`, { target: ref }),
    );
  const removing = (ref: string) =>
    alike(viaCli('rm', ref), viaLibrary(library.rm(ref)), viaApi('DELETE', `refs/${ref}`));
  const exporting = (ref: string, out = scratchDir()) =>
    alike(
      viaCli('export', ref, '--disk-file', join(out, 'cli')),
      viaLibrary(library.export(ref, { diskFile: join(out, 'library') })),
    );
  const running = (ref: string, ...argv: string[]) =>
    alike(viaCli('run', ref, '-e', 'A=b', '--', ...argv), viaLibrary(library.run(ref, argv, { env: { A: 'b' } })));

  // First, while no cache holds the data.
  it('names the same damage', async () => {
    flipBit(packOfApp, -100);
    onTestFinished(() => flipBit(packOfApp, -100));
    const checked = { value: JSON.parse((await cli.run('check', '--read-data', '--json')).stdout) };
    await alike(checked, viaLibrary(library.check({ readData: true })), viaApi('POST', 'check', { readShare: 1 }));
    expect(checked.value.damaged).toEqual([id]);
    for (const read of [catting, pulling, exporting]) expect(await read('app:1')).toMatchObject({ status: 5 });
  });

  it('finds no damage in a sound repository', async () => {
    const outcome = await alike(viaCli('check'), viaLibrary(library.check()), viaApi('POST', 'check', {}));
    expect(outcome.value).toMatchObject({ damaged: [], objects: [] });
  });

  it('lists, inspects and measures', async () => {
    const listed = await alike(viaCli('ls', 'a*'), viaLibrary(library.ls('a*')), viaApi('GET', 'refs?pattern=a*'));
    expect(listed.value).toMatchObject([{ id, name: 'app', tag: '1', labels: { a: 'b' } }]);
    expect(await alike(viaCli('ls', '--label', 'a=b'), viaApi('GET', 'refs?label=a=b'))).toEqual(listed);
    expect((await inspecting('app:1')).value).toMatchObject({ id, parts: { disk: { size: MiB } } });
    const usage = await alike(
      viaCli('du', 'app', '--by-name'),
      viaLibrary(library.du({ pattern: 'app', byName: true })),
      viaApi('GET', 'usage?pattern=app&byName=true'),
    );
    expect(usage.value).toMatchObject({ names: [{ name: 'app', logicalBytes: MiB }] });
  });

  it('shows through the API all that inspect prints', async () => {
    for (const ref of ['base', 'app:1'])
      expect(await viaApi('GET', `refs/${ref}`)).toEqual(await viaCli('inspect', ref));
  });

  it('reads, pulls and exports the same bytes', async () => {
    expect((await catting(id)).value).toBe(DISK.subarray(OFFSET, OFFSET + 200).toString('hex'));
    for (const each of [cli, daemon.cli]) await each.ok('cache', 'clear');
    expect((await pulling('app:1')).value).toMatchObject({ id, complete: true });
    const out = scratchDir();
    await exporting('app:1', out);
    for (const name of ['cli', 'library']) expect(readFileSync(join(out, name)).equals(DISK)).toBe(true);
  });

  it('mounts the same bytes', async () => {
    const [first, second] = [scratchDir(), scratchDir()];
    await using _mounted = await library.mount('app:1', first);
    const child = cli.start('mount', 'app:1', second);
    onTestFinished(() => vi.waitUntil(() => !child.kill('SIGINT') || child.exitCode !== null, PATIENCE));
    await new Promise((resolve) => child.stdout.once('data', resolve));
    for (const directory of [first, second]) expect((await readFile(join(directory, 'disk'))).equals(DISK)).toBe(true);
  });

  it('imports the same snapshot', async () => {
    await cli.ok('import', '--name', 'new:cli', '--disk-file', diskFile, '--parent', 'app:1', '--label', 'c=d');
    await library.import({ name: 'new:library', diskFile, parent: 'app:1', labels: { c: 'd' } });
    for (const ref of ['new:cli', 'new:library']) {
      expect(await library.inspect(ref)).toMatchObject({ parent: id, labels: { c: 'd' } });
      expect((await cli.json('diff', id, ref)).parts.disk.differentBytes).toBe(0);
    }
  });

  it('removes by pattern and label, but for pinned names', async () => {
    for (const tag of ['cli', 'library', 'api', 'pinned']) await library.tag(id, `chosen/a:${tag}`);
    await cli.ok('pin', 'chosen/a:pinned');
    const choosing = (match: string, label?: string) => {
      const options = { match, labels: label === undefined ? [] : [label], dryRun: true };
      return alike(
        viaCli('rm', '--dry-run', '--match', match, ...options.labels.flatMap((each) => ['--label', each])),
        viaLibrary(library.rmMatching(options)),
        viaApi('POST', 'remove', options),
      );
    };
    const named = (...tags: string[]) => tags.map((tag) => ({ name: 'chosen/a', tag }));
    const all = { dryRun: true, removed: named('api', 'cli', 'library'), pinned: named('pinned') };
    expect(await choosing('chosen/*')).toEqual({ value: all });
    expect(await choosing('chosen/*', 'absent')).toMatchObject({ value: { removed: [] } });
    expect(await choosing('chosen/*', '=x')).toMatchObject({ status: 2 });
    expect(await alike(viaCli('rm'), viaLibrary(library.rmMatching({})), viaApi('POST', 'remove', {}))).toMatchObject({
      status: 2,
    });
    await cli.ok('rm', '--dry-run', 'chosen/a:pinned');

    await cli.ok('rm', '--match', 'chosen/a:c*');
    await library.rmMatching({ match: 'chosen/?:l*' });
    await viaApi('POST', 'remove', { match: 'chosen/a' });
    expect(await namesLike('chosen/*')).toEqual(['chosen/a:pinned']);
    await viaApi('POST', 'remove', { refs: ['chosen/a:pinned'] });
    expect(await namesLike('chosen/*')).toEqual([]);
  });

  it('tags, removes and prunes the same names', async () => {
    expect((await tagging(id, 'old:1')).value).toEqual({ id, name: 'old', tag: '1' });
    for (const tag of ['cli', 'library', 'api']) await library.tag(id, `old:${tag}`);
    const planned = await alike(
      await viaCli('prune', '--dry-run', '--keep-last', '3', '--match', 'old'),
      await viaLibrary(library.prune({ dryRun: true, keepLast: 3, match: 'old' })),
      await viaApi('POST', 'prune', { dryRun: true, keepLast: 3, match: 'old' }),
    );
    expect(planned.value).toMatchObject({ droppedNames: [{ id, name: 'old', tag: '1' }] });
    await alike(viaCli('rm', 'old:cli'), viaLibrary(library.rm('old:library')), viaApi('DELETE', 'refs/old:api'));
    expect(await namesLike('old')).toEqual(['old:1']);
  });

  it('builds the same disk', async () => {
    const tree = writeFiles(scratchDir(), { file: DISK });
    await cli.ok('build', tree, '--name', 'built:cli', '--no-boot', '--no-cache', '--label', 'e=f');
    await library.build(tree, { name: 'built:library', boot: false, labels: { e: 'f' } });
    expect((await cli.json('diff', 'built:cli', 'built:library')).parts.disk.differentBytes).toBe(0);
    expect((await library.ls('built')).map(({ labels }) => labels)).toEqual([{ e: 'f' }, { e: 'f' }]);
  });

  it.runIf(hasPrograms('docker-registry', 'skopeo'))(
    'builds a list once, and refuses one in the same words',
    async () => {
      await using registry = await startDockerRegistry();
      await registry.fill(`oci:${writeLayout(scratchDir(), [[file('file', DISK)]])}:latest`, 'task:1');
      const images = ['1', 'absent'].map((tag) => ({ source: `${registry.host}/task:${tag}`, name: `task:${tag}` }));
      const list = join(scratchDir(), 'list');
      writeFileSync(list, images.map(({ source, name }) => `${source} ${name}\n`).join(''));
      const built = (await viaApi('POST', 'builds', { images, boot: false })) as { value: { images: object[] } };
      const [first, second] = built.value.images;
      expect([first, second]).toMatchObject([
        { id: (await library.inspect('task:1')).id },
        { errorCode: 'image-not-found' },
      ]);
      const again = [{ ...first, unchanged: true }, second];
      expect(JSON.parse((await cli.run('build', '--list', list, '--no-boot', '--json')).stdout)).toEqual(again);
      expect(await library.buildList(images, { boot: false })).toEqual(again);

      const twice = [images[0], images[0]];
      const refused = await alike(viaLibrary(library.buildList(twice)), viaApi('POST', 'builds', { images: twice }));
      expect(refused).toMatchObject({ status: 2, said: expect.stringContaining('In image 2 of the list') });
    },
  );

  it('runs a command in the same guest', async () => {
    const outcome = await running('base', 'sh', '-c', 'echo $A; hostname >&2; exit 7');
    expect(outcome.value).toEqual({ status: 7, stdout: 'b\n', stderr: 'snapyard\n' });
  });

  it.each([
    ['absent', 3],
    ['0198a3c2-0000-7000-8000-000000000000', 3],
    ['Bad_Name', 2],
  ])('refuses %s in the same words', async (ref, status) => {
    const directory = scratchDir();
    for (const outcome of [
      await inspecting(ref),
      await catting(ref),
      await pulling(ref),
      await exporting(ref),
      await removing(ref),
      await tagging(ref, 'other'),
      await running(ref, 'true'),
      await alike(viaCli('mount', ref, directory), viaLibrary(library.mount(ref, directory))),
      await alike(
        viaCli('import', '--name', 'other', '--disk-file', diskFile, '--parent', ref),
        viaLibrary(library.import({ name: 'other', diskFile, parent: ref })),
      ),
    ]) {
      expect(outcome).toMatchObject({ status });
    }
  });

  it('refuses other mistakes in the same words', async () => {
    const missing = join(folder, 'missing');
    const outcomes = [
      await catting('app:1', 'memory'),
      await tagging('app:1', 'build-cache/mine'),
      await running('app:1'),
      await alike(viaCli('ls', 'A B'), viaLibrary(library.ls('A B')), viaApi('GET', 'refs?pattern=A%20B')),
      await alike(viaCli('ls', '--label', '=b'), viaApi('GET', 'refs?label==b')),
      await alike(viaCli('du', 'A B'), viaApi('GET', 'usage?pattern=A%20B')),
      await alike(viaCli('export', 'app:1'), viaLibrary(library.export('app:1', {}))),
      await alike(
        viaCli('prune', '--match', 'app'),
        viaLibrary(library.prune({ match: 'app' })),
        viaApi('POST', 'prune', { match: 'app' }),
      ),
      await alike(viaCli('build', missing, '--name', 'x'), viaLibrary(library.build(missing, { name: 'x' }))),
    ];
    expect(outcomes.map(({ status }) => status)).toEqual([3, 2, 2, 2, 2, 2, 2, 2, 3]);
  });

  /** The share of a snapshot that a home's cache lacked, and so could not have served to peers. */
  async function missingShare(home: string, ref: string) {
    const alone = commandLine(join(folder, home), { SNAPYARD_REPO: join(folder, 'repository') });
    const { fetchedBytes, cachedBytes } = await alone.json('pull', ref);
    return fetchedBytes / cachedBytes;
  }

  it('keeps what it builds for peers', async () => {
    const treeOf = (seed: string) => writeFiles(scratchDir(), { file: seededBytes(seed, 4 * MiB) });
    await cli.ok('build', treeOf('cli'), '--name', 'seeded:cli', '--no-boot');
    await library.build(treeOf('library'), { name: 'seeded:library', boot: false });
    for (const home of ['cli', 'library']) expect(await missingShare(home, `seeded:${home}`)).toBeLessThan(0.05);
  });

  describe('a build through the API', () => {
    let buildID: string;
    let built: Outcome;

    async function building(recipe: object) {
      ({ buildID } = (await daemon.call('POST', '/v3/templates', { name: 'child', memoryMB: 192 })).body);
      await daemon.call('POST', `/v2/templates/child/builds/${buildID}`, recipe);
      return jobOutcome(buildID);
    }

    beforeAll(async () => {
      await daemon.cli.ok('pull', 'base');
      const startCmd = 'head -c 4000000 /dev/urandom >/noise; yes | head -n 20000; touch /started';
      built = await building({ fromTemplate: 'base', startCmd, readyCmd: 'test -e /started' });
    });

    it('is kept for peers too', async () => {
      expect(await missingShare('daemon', 'child')).toBeLessThan(0.05);
    });

    it('gives a template that the others can run', async () => {
      expect(built.value).toEqual({ id: (await library.inspect('child')).id });
      expect(await library.run('child', ['ls', '/started'])).toMatchObject({ status: 0, stdout: '/started\n' });
    });

    it('logs only so much output', async () => {
      const { body } = await daemon.call('GET', `/templates/child/builds/${buildID}/status?logsOffset=16000`);
      expect(body.logEntries.length).toBeLessThan(200);
      expect(body.logEntries.at(-1)).toMatchObject({ level: 'warn', message: expect.stringContaining('left out') });
    });

    it('misses a base in the same words', async () => {
      const { status, said } = await viaCli('inspect', 'absent');
      expect(await building({ fromTemplate: 'absent' })).toEqual({ status, said: `FROM absent: ${said}` });
    });
  });
});
