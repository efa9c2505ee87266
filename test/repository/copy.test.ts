import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { describeHotSet, inheritHotSet, NodeCache, storeHotSet } from '../../cache/index.js';
import { collect, KiB, MiB, PAGE_BYTES, parseReference, parseRefName } from '../../core/index.js';
import {
  bytesSource,
  copySnapshots,
  findRefs,
  type Repository,
  resolveSnapshot,
  setPinned,
  tagSnapshot,
} from '../../repository/index.js';
import { commandLine } from '../support/cli.js';
import { commitDisk, folderRepository, partBytes, smallDisks } from '../support/histories.js';
import { hasMinio, startMinio } from '../support/minio.js';
import { scratchDir, seededBytes } from '../support/scratch.js';

const copy = (source: Repository, target: Repository, refs: string[], more = {}) =>
  collect(copySnapshots({ source, target }, { references: refs.map(parseReference), ...more }));
const diskOf = async (repository: Repository, ref: string) =>
  partBytes(repository, await resolveSnapshot(repository, parseReference(ref)));
const namesIn = async (repository: Repository) =>
  (await collect(findRefs(repository, { hasBuildCache: true }))).map(({ name, tag }) => `${name}:${tag}`);

function countBytesRead({ backend }: Repository) {
  const count = { bytes: 0 };
  const get = backend.get.bind(backend);
  backend.get = async (...args) => {
    const bytes = await get(...args);
    count.bytes += bytes?.length ?? 0;
    return bytes;
  };
  return count;
}

describe('copy', () => {
  it('keeps the id, time, parent, details, parts and pin', async () => {
    const [source, target] = [folderRepository(), folderRepository()];
    const parent = await commitDisk(source, 'base', seededBytes(1, 64 * KiB));
    const memory = seededBytes(2, 100_001);
    const {
      nonce: _,
      parts: __,
      ...identity
    } = await commitDisk(source, 'app:v1', memory, {
      parent,
      parts: { disk: 'inherit', memory: bytesSource(memory) },
      labels: { team: 'a' },
      resources: { cpus: 2, memoryBytes: MiB },
    });
    await setPinned(source, parseRefName('app:v1'), true);

    expect(await copy(source, target, ['app:v1'])).toMatchObject([{ id: identity.id, isNew: true }]);
    const copied = await resolveSnapshot(target, { id: identity.id });
    expect(copied).toMatchObject(JSON.parse(JSON.stringify(identity)));
    expect((await partBytes(target, copied, 'memory')).equals(memory)).toBe(true);
    expect((await partBytes(target, copied)).equals(seededBytes(1, 64 * KiB))).toBe(true);
    expect(await collect(findRefs(target))).toMatchObject([{ name: 'app', tag: 'v1', pinned: true }]);
    expect(await copy(source, target, ['app:v1'])).toMatchObject([{ isNew: false, addedBytes: 0 }]);
  });

  it('gives the same bytes for any history, copied in any order', async () => {
    const steps = fc.array(fc.record({ disk: smallDisks, parent: fc.nat(), turn: fc.nat() }), {
      minLength: 2,
      maxLength: 5,
    });
    const property = fc.asyncProperty(steps, async (history) => {
      const [source, target] = [folderRepository(), folderRepository()];
      const records = [];
      for (const [n, { disk, parent }] of history.entries()) {
        records.push(await commitDisk(source, `app:${n}`, disk, { parent: records[parent % (n || 1)] }));
      }
      for (const [n, { disk }] of [...history.entries()].sort(([, a], [, b]) => a.turn - b.turn)) {
        await copy(source, target, [`app:${n}`]);
        expect((await diskOf(target, `app:${n}`)).equals(disk)).toBe(true);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 8 });
  });

  it.each(['its parent', 'an unrelated snapshot'])('reads and sends only the pages that %s lacks', async (holder) => {
    const [source, target] = [folderRepository(), folderRepository()];
    const disk = seededBytes(3, 8 * MiB);
    const parent = await commitDisk(source, 'base', disk);
    if (holder === 'its parent') await copy(source, target, ['base']);
    else await commitDisk(target, 'other', Buffer.concat([seededBytes(4, PAGE_BYTES), disk]));
    for (let n = 0; n < 16; n++) seededBytes(`new ${n}`, PAGE_BYTES).copy(disk, n * 512 * KiB);
    await commitDisk(source, 'app', disk, { parent });

    const read = countBytesRead(source);
    const [copied] = await copy(source, target, ['app']);
    expect(copied!.addedBytes).toBeLessThan(17 * PAGE_BYTES);
    expect(read.bytes).toBeLessThan((holder === 'its parent' ? 72 : 160) * KiB);
    expect((await diskOf(target, 'app')).equals(disk)).toBe(true);
  });

  it('names nothing when it is interrupted, and does not send again what had arrived', async () => {
    const [source, target] = [folderRepository(), folderRepository()];
    const disk = seededBytes(5, 40 * MiB);
    await commitDisk(source, 'app', disk);
    const put = target.backend.put.bind(target.backend);
    const failing = vi.spyOn(target.backend, 'put').mockImplementation(async (key, bytes, options) => {
      if (key.startsWith('packs/') && bytes.length < 16 * MiB) throw new Error('The link went down.');
      return put(key, bytes, options);
    });
    await expect(copy(source, target, ['app'])).rejects.toThrow('link went down');
    expect(await namesIn(target)).toEqual([]);

    failing.mockRestore();
    expect((await copy(source, target, ['app']))[0]!.addedBytes).toBeLessThan(9 * MiB);
    expect((await diskOf(target, 'app')).equals(disk)).toBe(true);
  });

  it("keeps hot sets, and a child's still builds on its parent's", async () => {
    const [source, target] = [folderRepository(), folderRepository()];
    const disk = seededBytes(10, 2 * MiB);
    const touches = [400, 3, 200].map((page) => ({ part: 'disk', page, count: 40 }));
    await using cache = new NodeCache({ cacheDir: scratchDir(), cacheSize: 64 * MiB }, source);
    const parent = await commitDisk(source, 'base', disk);
    await storeHotSet(cache, parent, touches);
    await inheritHotSet(cache, parent, await commitDisk(source, 'app', disk.fill(1, 0, 20 * KiB), { parent }));

    const cli = commandLine(scratchDir(), { SNAPYARD_REPO: target.backend.location });
    await cli.ok('copy', '--all', '--repo', source.backend.location, '--to', target.backend.location);
    const hotSetOf = async (ref: string) => describeHotSet(target, await resolveSnapshot(target, parseReference(ref)));
    expect(await hotSetOf('base')).toMatchObject({ touches, bases: [] });
    expect(await hotSetOf('app')).toMatchObject({ touches, bases: [{ id: parent.id }] });
    expect((await cli.json('inspect', 'app')).hotSet).toMatchObject({ pages: 120 });
  });

  it('stops at a damaged page', async () => {
    const [source, target] = [folderRepository(), folderRepository()];
    await commitDisk(source, 'app', seededBytes(6, 64 * KiB));
    const [{ key }] = await collect(source.backend.list('packs/'));
    const pack = (await source.backend.get(key))!;
    await source.backend.put(key, pack.fill(0, pack.length - 8));
    await expect(copy(source, target, ['app'])).rejects.toMatchObject({ kind: 'damaged' });
    expect(await namesIn(target)).toEqual([]);
  });

  it('chooses names by id, by name or all at once, and copies nothing if one is missing', async () => {
    const source = folderRepository();
    const first = await commitDisk(source, 'app:v1', seededBytes(7, KiB));
    await tagSnapshot(source, first, ['alias', 'build-cache/x'].map(parseRefName));
    await commitDisk(source, 'app:v2', seededBytes(8, KiB));
    const namesAfter = async (refs: string[], more = {}) => {
      const target = folderRepository();
      await copy(source, target, refs, more).catch((error) => expect(error.kind).toBe('not-found'));
      return namesIn(target);
    };
    expect(await namesAfter([first.id])).toEqual(['alias:latest', 'app:v1']);
    expect(await namesAfter(['app'], { hasAllTags: true })).toEqual(['app:v1', 'app:v2']);
    expect(await namesAfter([], { isEverything: true })).toEqual(['alias:latest', 'app:v1', 'app:v2']);
    expect(await namesAfter(['app:v1', 'absent'])).toEqual([]);
  });

  it.runIf(hasMinio())('goes from a folder to S3, between prefixes, and back', async () => {
    await using server = await startMinio();
    const folder = scratchDir();
    const cli = commandLine(folder, server.environment());
    const [disk, first, second, last] = [
      join(folder, 'disk'),
      server.newLocation(),
      server.newLocation(),
      join(folder, 'last'),
    ];
    writeFileSync(disk, seededBytes(9, MiB));
    const { id } = await cli.json('import', '--name', 'app', '--disk-file', disk);
    expect(await cli.json('copy', 'app', '--to', first)).toMatchObject([
      { id, names: [{ name: 'app', tag: 'latest' }] },
    ]);
    await cli.ok('copy', '--all', '--repo', first, '--to', second);
    await cli.ok('copy', id, '--repo', second, '--to', last);
    await cli.ok('export', id, '--repo', last, '--disk-file', join(folder, 'out'));
    expect(readFileSync(join(folder, 'out')).equals(readFileSync(disk))).toBe(true);
    expect((await cli.run('copy', 'app', '--repo', first, '--to', `${first}/`)).status).toBe(2);
    expect((await cli.run('copy', 'app', '--to', folder)).stderr).toContain('holds something else');
  });
});
