import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { buffer, text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { MiB, parseRefName } from '../../core/index.js';
import { detailsOf, type SnapshotRecord } from '../../formats/index.js';
import { openSnapyard } from '../../index.js';
import { commitSnapshot, openRepository } from '../../repository/index.js';
import { expectKept, fieldsOf } from '../release/surface.js';
import { commandLine } from '../support/cli.js';
import { FaultProxy } from '../support/fault-proxy.js';
import { hasMinio, type S3Server, startMinio } from '../support/minio.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { seededBytes } from '../support/scratch.js';
import { VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { buildTestTemplate, childrenOf, isAlive, mountsUnder, testHomes } from './test-template.js';

const BLOB = seededBytes('blob', 16 * MiB);
/** Set it to 60 for an outage that outlasts all of the backend's own retries. */
const OUTAGE_SECONDS = Number(process.env.TEST_OUTAGE_SECONDS ?? 2);

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS) && hasMinio())('snapyard run', () => {
  let server: S3Server;
  let proxy: FaultProxy;
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let template: SnapshotRecord;
  let home: string;
  let cli: ReturnType<typeof commandLine>;
  const coldCli = () => commandLine(homes.newHome(), homes.variables);
  const machineFolders = () => readdirSync(join(home, 'state/machines'));

  beforeAll(async () => {
    enterOwnHost();
    server = await startMinio();
    proxy = await FaultProxy.start(server.endpoint);
    Object.assign(process.env, server.environment(proxy.endpoint));
    homes = await testHomes({ ...server.environment(proxy.endpoint), SNAPYARD_REPO: server.newLocation() });
    const image = { env: ['PATH=/bin', 'GREETING=a=b c'], user: 'app', workingDir: '/etc', cmd: ['echo', 'its own'] };
    const service = { startCommand: 'sleep 1; exec nc -ll -p 8000 -e echo served', readyCommand: 'nc 127.0.0.1 8000' };
    const files = { blob: BLOB, 'etc/passwd': 'root:x:0:0::/:/bin/sh\napp:x:1234:1234::/:/bin/sh\n' };
    template = await buildTestTemplate(homes.newSettings(), { image, ...service }, files);
    home = homes.newHome();
    cli = commandLine(home, homes.variables);
  });

  afterAll(async () => {
    await proxy?.[Symbol.asyncDispose]();
    await server?.[Symbol.asyncDispose]();
    homes?.remove();
  });

  it("restores with the image's settings and service, reads little, and leaves nothing", async () => {
    expect(Object.keys(template.parts).sort()).toEqual(['disk', 'initrd', 'kernel', 'memory', 'state']);
    const script = 'echo "$GREETING" $(id -u) $PWD $(nc 127.0.0.1 8000)';
    const { stdout, stderr } = await cli.ok('run', 'base', '--stats', '--json', '--', 'sh', '-c', script);
    expect(stdout).toBe('a=b c 1234 /etc served\n');
    const stats = JSON.parse(stderr);
    expect(stats.start).toBe('restore');
    expectKept('run-json', [['run --stats', fieldsOf(stats)]]);
    expect(stats.fetchedBytes).toBeLessThan(BLOB.length);
    expect([mountsUnder(home), machineFolders()]).toEqual([[], []]);
    expect((await cli.ok('cache', 'ls')).stdout).toContain('base:latest');
    expect((await cli.ok('run', 'base')).stdout).toBe('its own\n');
  });

  it('takes variables, a user, a directory and piped input, and gives both streams and the status', async () => {
    const script = 'cat; echo "$GREETING" $(id -u) $PWD >&2; exit 7';
    const child = cli.start(
      'run',
      'base',
      '-e',
      'GREETING=$(x) "y"',
      '-u',
      'root',
      '-w',
      '/bin',
      '--',
      'sh',
      '-c',
      script,
    );
    const input = BLOB.subarray(0, MiB);
    child.stdin.end(input);
    const [stdout, stderr, [status]] = await Promise.all([
      buffer(child.stdout),
      text(child.stderr),
      once(child, 'close'),
    ]);
    expect([stdout.equals(input), stderr, status]).toEqual([true, '$(x) "y" 0 /bin\n', 7]);
  });

  it('gives a terminal, and 127 for a missing program', async () => {
    expect((await cli.ok('run', '-t', 'base', '--', 'stty', 'size')).stdout).toContain('24 80\r\n');
    expect(await cli.run('run', 'base', '--', 'missing')).toMatchObject({
      status: 127,
      stderr: expect.stringMatching(/"missing"/),
    });
  });

  it('refuses the memory of another CPU, naming both, and boots its disk on request', async () => {
    await using repository = await openRepository(homes.newSettings());
    const parts = Object.fromEntries(Object.keys(template.parts).map((part) => [part, 'inherit' as const]));
    const details = { ...detailsOf(template), machine: { ...template.machine, cpu: 'Other CPU' } };
    await commitSnapshot(repository, { ...details, parent: template, parts, names: [parseRefName('foreign')] });

    const refused = await cli.run('run', 'foreign', '--', 'true');
    expect(refused.status).toBe(6);
    for (const words of ['Other CPU', String(template.machine?.cpu), '--boot']) expect(refused.stderr).toContain(words);
    // With no kernel given, the snapshot's own is booted.
    const booting = commandLine(home, { ...homes.variables, SNAPYARD_KERNEL: '' });
    const script = 'echo "$GREETING"; pidof nc || echo no service';
    expect((await booting.ok('run', '--boot', 'foreign', '--', 'sh', '-c', script)).stdout).toBe('a=b c\nno service\n');
    expect(existsSync(join(home, 'kernels'))).toBe(false);
  });

  it('stalls a guest while the store is away, and shows it no I/O error', async () => {
    const child = coldCli().start('run', 'base', '--', 'sh', '-c', 'echo ready; read go; md5sum /blob');
    const closed = once(child, 'close');
    await once(child.stdout, 'data');
    let output = '';
    child.stdout.on('data', (data) => (output += data));
    proxy.setOutage(true);
    child.stdin.end('go\n');
    await delay(OUTAGE_SECONDS * 1000);
    const duringOutage = output;
    proxy.setOutage(false);
    expect([(await closed)[0], duringOutage]).toEqual([0, '']);
    expect(output).toContain(createHash('md5').update(BLOB).digest('hex'));
  });

  it('exits 5 when the guest needs data that is damaged', async () => {
    const child = coldCli().start('run', 'base', '--', 'sh', '-c', 'echo ready; read go; md5sum /blob');
    await once(child.stdout, 'data');
    proxy.faultFor = ({ path }) => (path.includes('/packs/') ? 'corrupt' : undefined);
    onTestFinished(() => {
      proxy.faultFor = () => undefined;
    });
    child.stdin.end('go\n');
    const [stdout, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
    expect([status, stdout]).toEqual([5, '']);
  });

  it('fails in the library too when the guest needs data that is damaged', async () => {
    for (const [name, value] of Object.entries(homes.variables)) vi.stubEnv(name, value);
    onTestFinished(() => {
      vi.unstubAllEnvs();
      proxy.faultFor = () => undefined;
    });
    await using library = await openSnapyard({ home: homes.newHome() });
    // All but the blob is then in the cache. Damaged memory would end the VM, which is told another way.
    await buffer(library.cat('base', 'memory'));
    await library.run('base', ['md5sum', '/etc/passwd']);
    proxy.faultFor = ({ path }) => (path.includes('/packs/') ? 'corrupt' : undefined);
    await expect(library.run('base', ['md5sum', '/blob'])).rejects.toMatchObject({ kind: 'damaged', exitCode: 5 });
  });

  it.each([
    ['SIGINT', 130],
    ['SIGKILL', null],
  ] as const)('leaves no VM or mount after %s', async (signal, status) => {
    const child = cli.start('run', 'base', '--', 'sh', '-c', 'echo ready; sleep 100');
    await once(child.stdout, 'data');
    const helpers = childrenOf(child.pid!);
    expect(helpers.length).toBeGreaterThanOrEqual(2);
    child.kill(signal);
    expect((await once(child, 'close'))[0]).toBe(status);
    await vi.waitFor(() => expect(helpers.filter(isAlive)).toEqual([]), 10_000);
    expect(mountsUnder(home)).toEqual([]);
    if (signal === 'SIGKILL') await cli.ok('run', 'base', '--', 'true');
    expect(machineFolders()).toEqual([]);
  });

  it('says why when the VM ends under the command', async () => {
    const { status, stderr } = await cli.run('run', '-u', 'root', 'base', '--', 'reboot', '-f');
    expect([status, stderr]).toEqual([6, expect.stringContaining('The VM has ended')]);
  });
});
