import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { collect, MiB, parseReference, type Settings, unavailable } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { openNode } from '../../node/index.js';
import { BLANKS, check, commitSnapshot, fetchSegment, listRefs, resolveSnapshot } from '../../repository/index.js';
import { hotSetKey, packKey } from '../../repository/keys.js';
import { Host } from '../../runtime/index.js';
import { withBaseTemplate } from '../server/base-template.js';
import { commandLine } from '../support/cli.js';
import { commitDisk } from '../support/histories.js';
import { hasPrograms, hasRoot } from '../support/requirements.js';
import { VM_PROGRAMS } from './guest-bench.js';
import { enterOwnHost } from './own-host.js';
import { sh, testHomes } from './test-template.js';

describe.runIf(hasRoot() && hasPrograms(...VM_PROGRAMS, 'bash'))('blanks', () => {
  let homes: Awaited<ReturnType<typeof testHomes>>;
  let base: SnapshotRecord;
  let disk: SnapshotRecord;

  /** A node with an empty cache. */
  async function openHost(changes: Partial<Settings> = {}) {
    const node = await openNode(homes.newSettings(changes));
    const host = await Host.open(node);
    const boots = vi.spyOn(await host.driver(), 'boot');
    const blanks = async () => [
      ...new Map(
        (await collect(listRefs(node.repository, { name: BLANKS }))).map(({ record }) => [record.id, record]),
      ).values(),
    ];
    const start = (snapshot: SnapshotRecord, size = {}) =>
      host.boot({ disk: { snapshot }, network: { internet: false }, ...size });
    const close = () => host[Symbol.asyncDispose]().finally(() => node[Symbol.asyncDispose]());
    return { ...node, host, boots, blanks, start, [Symbol.asyncDispose]: close };
  }

  beforeAll(async () => {
    homes = await testHomes();
    await withBaseTemplate(homes.folder);
    enterOwnHost();
    await using node = await openNode(homes.newSettings());
    base = await resolveSnapshot(node.repository, parseReference('base'));
    const request = { parent: base, resources: base.resources, names: [{ name: 'disk', tag: 'latest' }] };
    disk = (await commitSnapshot(node.repository, { ...request, parts: { disk: 'inherit' } })).record;
  });
  afterAll(() => homes?.remove());

  it('starts disks with no boot and no kernel on the node, and captures only what changed since', async () => {
    await using node = await openHost({ kernel: undefined });
    await using first = await node.start(base);
    await using second = await node.start(base);
    const ids = await Promise.all([first, second].map((machine) => sh(machine, 'cat /proc/sys/kernel/random/boot_id')));
    expect(new Set(ids).size).toBe(2);
    expect(node.boots).not.toHaveBeenCalled();
    expect(existsSync(join(node.settings.dataDir, 'kernels'))).toBe(false);

    await sh(first, 'echo kept > /dev/shm/file');
    await using capture = await first.capture();
    const record = await capture.commit({ names: [{ name: 'child', tag: 'latest' }] });
    const [blank] = await node.blanks();
    expect(record.parent).toBe(base.id);
    expect(record.parts.kernel).toEqual(blank.parts.kernel);
    expect(capture.addedBytes).toBeLessThan(2 * MiB);
    const [here, there] = [commandLine(homes.newHome(), homes.variables), join(homes.folder, 'copy')];
    await here.ok('copy', 'child', '--to', there);
    expect((await here.ok('run', '--repo', there, 'child', '--', 'cat', '/dev/shm/file')).stdout).toBe('kept\n');
  });

  it('boots where nothing may be written, and where sizes have too many blanks', async () => {
    await using node = await openHost();
    const put = vi.spyOn(node.repository.backend, 'put').mockRejectedValue(unavailable('access-denied', 'No.', ''));
    await using machine = await node.start(disk, { memoryBytes: 128 * MiB });
    expect(await sh(machine, 'echo up')).toBe('up');
    expect(node.boots).toHaveBeenCalledOnce();
    put.mockRestore();

    for (let count = (await node.blanks()).length; count < 8; count++) {
      const names = [{ name: BLANKS, tag: `odd-${count}` }];
      await commitSnapshot(node.repository, {
        parts: {},
        names,
        resources: { cpus: 3, memoryBytes: (200 + count) * MiB },
      });
    }
    node.boots.mockRejectedValue(new Error('It boots.'));
    await expect(node.start(disk, { memoryBytes: 130 * MiB })).rejects.toThrow('It boots.');
    expect(node.boots).toHaveBeenLastCalledWith(expect.anything(), expect.anything(), undefined);
    expect(await node.blanks()).toHaveLength(8);
    await commandLine(homes.newHome(), homes.variables).ok(
      'rm',
      ...[1, 2, 3, 4, 5, 6, 7].map((count) => `${BLANKS}:odd-${count}`),
    );
  });

  it('makes a damaged blank again, from pages of its own', async () => {
    await using node = await openHost();
    const { repository } = node;
    const [blank] = await node.blanks();
    const [pack] = (await fetchSegment(repository, blank.parts.memory.segments[0])).packs;
    const path = join(homes.variables.SNAPYARD_REPO, packKey(pack.id));
    const bytes = readFileSync(path);
    writeFileSync(path, bytes.fill(7, (await repository.packs.freshTable(pack)).frames[0].offset));
    await repository.backend.delete([hotSetKey(blank)]);

    await using machine = await node.start(disk);
    expect(await sh(machine, 'echo up')).toBe('up');
    const [remade, ...others] = await node.blanks();
    expect([remade.id === blank.id, others]).toEqual([false, []]);
    const { damaged } = await check(repository, { readShare: 1 });
    expect(damaged).toContain(blank.id);
    expect(damaged).not.toContain(remade.id);
  });

  it("is made for all who wait, though the first caller's disk cannot start", async () => {
    await using node = await openHost();
    const broken = await commitDisk(node.repository, 'broken', Buffer.alloc(MiB, 1));
    const size = { memoryBytes: 128 * MiB };
    const refused = expect(node.start(broken, size)).rejects.toMatchObject({ code: 'not-ext4' });
    await using machine = await node.start(disk, size);
    await refused;
    expect(await sh(machine, 'echo up')).toBe('up');
    expect(node.boots).toHaveBeenCalledOnce();
    await commandLine(homes.newHome(), homes.variables).ok('rm', 'broken');
  });

  it('is dropped by prune once no disk is left to start', async () => {
    await using node = await openHost();
    const cli = commandLine(homes.newHome(), homes.variables);
    await cli.ok('rm', 'base', 'child');
    await cli.ok('prune', '--grace', '0s');
    expect(await node.blanks()).toHaveLength(2);
    await cli.ok('rm', 'disk');
    await cli.ok('prune', '--grace', '0s');
    expect(await node.blanks()).toEqual([]);
  });
});
