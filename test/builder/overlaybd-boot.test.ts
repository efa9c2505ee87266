import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { findProgram, MiB } from '../../core/index.js';
import { ociDigest } from '../../formats/index.js';
import { VM_PROGRAMS } from '../runtime/guest-bench.js';
import { enterOwnHost } from '../runtime/own-host.js';
import { mountsUnder, testHomes } from '../runtime/test-template.js';
import { commandLine } from '../support/cli.js';
import { type DockerRegistry, startDockerRegistry } from '../support/docker-registry.js';
import { file, symlink, writeLayout } from '../support/images.js';
import { lsmtFile, writeOverlaybdLayout, zfile } from '../support/overlaybd-layers.js';
import { startFront } from '../support/registry-front.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

describe.runIf(hasRoot() && hasPrograms('docker-registry', 'skopeo', ...VM_PROGRAMS))('overlaybd on demand', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let registry: DockerRegistry;

  beforeAll(async () => {
    homes = await testHomes();
    enterOwnHost();
    registry = await startDockerRegistry();
  });

  afterAll(async () => {
    await registry?.[Symbol.asyncDispose]();
    homes?.remove();
  });

  it('mounts a disk, and fails the read of a damaged block until it is mended', async () => {
    const disk = seededBytes('mounted', MiB);
    const blob = zfile(lsmtFile(MiB, [{ offset: 0, bytes: disk }]));
    await registry.fill(`oci:${writeOverlaybdLayout(scratchDir(), [blob])}:latest`, 'mounted');
    writeFileSync(registry.blobPath(ociDigest(blob)), Buffer.from(blob).fill(0, MiB / 2, MiB / 2 + 16));

    const directory = join(homes.folder, 'mounted');
    mkdirSync(directory);
    const child = commandLine(homes.newHome()).start('mount', `docker://${registry.host}/mounted`, directory);
    const closed = once(child, 'close');
    const stop = async () => child.kill('SIGTERM') && (await closed)[0];
    onTestFinished(async () => void (await stop()));
    await Promise.race([once(child.stdout, 'data'), closed]);

    expect(readdirSync(directory)).toEqual(['disk']);
    await expect(readFile(join(directory, 'disk'))).rejects.toMatchObject({ code: 'EIO' });
    writeFileSync(registry.blobPath(ociDigest(blob)), blob);
    expect(ociDigest(await readFile(join(directory, 'disk')))).toBe(ociDigest(disk));
    expect([await stop(), mountsUnder(directory)]).toEqual([0, []]);
  });

  it("boots an exported image, runs the image's own command, and fetches only what the guest reads", async () => {
    const members = [
      file('bin/busybox', readFileSync(findProgram('busybox')!), { mode: 0o755 }),
      symlink('bin/sh', 'busybox'),
      file('unread', seededBytes('unread', 24 * MiB)),
    ];
    const config = { Env: ['GREETING=hello'], Cmd: ['/bin/sh', '-c', 'echo $GREETING >/said; /bin/busybox cat /said'] };
    const builder = commandLine(homes.newHome());
    await builder.ok('build', writeLayout(scratchDir(), [members], config), '--name', 'app', '--no-boot');
    await builder.ok('export', 'app', '--overlaybd', `docker://${registry.host}/booted`);

    await using front = await startFront(registry.host);
    const runner = commandLine(homes.newHome(), homes.variables);
    const { stdout } = await runner.ok('run', '--no-internet', '--memory', '192M', `docker://${front.host}/booted`);
    expect(stdout).toBe('hello\n');
    expect(front.forwardedBytes).toBeLessThan(10 * MiB);
  });
});
