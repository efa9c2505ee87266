import { execFileSync } from 'node:child_process';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { compress } from 'zstd-napi';
import { MiB } from '../../core/index.js';
import { canMountDisks, diskTree, folderTree, withoutFields } from '../support/disk-tree.js';
import { dir, file, hardLink, type Member, paxData, symlink, tar, writeLayout } from '../support/images.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { buildDisk, diskOfLayers, savedAs, treeOfLayers } from './build-disk.js';

describe.runIf(canMountDisks())('layers', () => {
  it('lets a late opaque marker hide lower layers only', async () => {
    const tree = await treeOfLayers(
      [file('d/old'), file('d/sub/old'), file('d/gone/old'), file('other')],
      [file('d/new'), file('d/sub/new'), file('d/.wh..wh..opq')],
    );
    expect(Object.keys(tree)).toEqual(['d', 'd/new', 'd/sub', 'd/sub/new', 'other']);
  });

  it('lets a late whiteout hide lower layers only', async () => {
    const tree = await treeOfLayers(
      [file('a', 'old'), file('d/old'), file('gone/deep/file')],
      [file('a', 'new'), file('d/new'), file('.wh.a'), file('.wh.d'), file('.wh.gone'), file('never/.wh.there')],
    );
    expect(Object.keys(tree)).toEqual(['a', 'd', 'd/new']);
    expect(tree.a).toMatchObject({ text: 'new' });
  });

  it("keeps a hard link's content when its target is replaced or deleted", async () => {
    const tree = await treeOfLayers(
      [file('a', 'old a'), hardLink('a1', 'a'), hardLink('a2', './a'), file('d/b', 'old b'), hardLink('b1', '/d/b')],
      [file('a', 'new a'), file('.wh.d'), hardLink('a1', 'a1')],
    );
    expect(tree).toMatchObject({
      a: { text: 'new a', links: 1 },
      a1: { text: 'old a', links: 2 },
      a2: { text: 'old a', links: 2 },
      b1: { text: 'old b', links: 1 },
    });
  });

  it('makes missing parents as 0755 0:0, and leaves existing ones alone', async () => {
    const tree = await treeOfLayers(
      [dir('home', { mode: 0o2750, uid: 7, gid: 8 })],
      [file('home/a/b', '', { uid: 9 })],
    );
    expect(tree).toMatchObject({ home: { mode: '2750', uid: 7, gid: 8 }, 'home/a': { mode: '0755', uid: 0, gid: 0 } });
  });

  it('follows a lower link to a directory, unless a directory entry replaces it', async () => {
    const lower = [dir('usr/bin'), symlink('bin', 'usr/bin')];
    expect(Object.keys(await treeOfLayers(lower, [file('bin/x')]))).toEqual(['bin', 'usr', 'usr/bin', 'usr/bin/x']);
    const replaced = await treeOfLayers(lower, [dir('bin/'), file('bin/x')]);
    expect(Object.keys(replaced)).toEqual(['bin', 'bin/x', 'usr', 'usr/bin']);
  });

  it('resolves surplus dots and leading slashes inside the image', async () => {
    const tree = await treeOfLayers([
      file('../../a', 'a'),
      file('/b'),
      symlink('up', '../../..'),
      file('up/c'),
      symlink('d/absolute', '/e'),
      file('d/absolute/f'),
      hardLink('g', '../../up/a'),
    ]);
    expect(Object.keys(tree)).toEqual(['a', 'b', 'c', 'd', 'd/absolute', 'e', 'e/f', 'g', 'up']);
    expect(tree).toMatchObject({ g: { text: 'a', links: 2 }, up: { target: '../../..' } });
  });

  it('keeps binary extended attributes and access control lists byte for byte', async () => {
    const xattrs = {
      'security.capability': '0100000200200000000000000000000000000000',
      'user.empty': '',
      'user.large': seededBytes(1, 3001).toString('hex'),
      'trusted.newline': '0a3d0aff00',
      'system.posix_acl_access':
        '0200000001000600ffffffff02000400e803000004000400ffffffff10000400ffffffff20000400ffffffff',
    };
    const records = Object.entries({ ...xattrs, 'com.apple.quarantine': '00' }).map(([name, hex]) => [
      `SCHILY.xattr.${name}`,
      Buffer.from(hex, 'hex').toString('latin1'),
    ]);
    const tree = await treeOfLayers([file('ping', 'x', { pax: Object.fromEntries(records) })]);
    expect(tree.ping?.xattrs).toEqual(xattrs);
  });

  it('keeps large ids, global headers, long names, devices, times and names that are not UTF-8', async () => {
    const longName = `${'n'.repeat(255)}/${'m'.repeat(200)}`;
    const tree = await treeOfLayers([
      file('ids', '', { mode: 0o6755, pax: { uid: '4000000000', gid: '70000' } }),
      { path: '././@LongLink', type: 'L', data: `${longName}\0` },
      { path: '././@LongLink', type: 'K', data: `${'t'.repeat(4095)}\0` },
      symlink('short', 'short'),
      symlink('59', 'x'.repeat(59)),
      symlink('60', 'x'.repeat(60)),
      { path: 'null', type: '3', device: [1, 3] },
      { path: 'nvme', type: '4', device: [4095, 1048575] },
      { path: 'pipe', type: '6' },
      file('\xff\xfe\x80'),
      file('future', '', { pax: { mtime: '5000000000.123456789' } }),
      file('past', '', { pax: { mtime: '-1.25' } }),
      { path: 'global', type: 'g', data: paxData({ gid: '99', comment: 'x' }) },
      file('after'),
    ]);
    expect(tree).toMatchObject({
      ids: { uid: 4_000_000_000, gid: 70_000, mode: '6755' },
      [longName]: { target: 't'.repeat(4095) },
      59: { target: 'x'.repeat(59) },
      60: { target: 'x'.repeat(60) },
      null: { type: 'char', device: '1:3' },
      nvme: { type: 'block', device: '4095:1048575' },
      pipe: { type: 'fifo' },
      '\xff\xfe\x80': { type: 'file' },
      future: { mtimeNs: '5000000000123456789' },
      past: { mtimeNs: '-1250000000' },
      after: { gid: 99 },
    });
    expect(tree).not.toHaveProperty('global');
  });

  it('reads every gzip member and zstd frame, whatever the media type says', async () => {
    const skippable = Buffer.from('502a4d1803000000616263', 'hex');
    const data = Buffer.concat([seededBytes(2, MiB), Buffer.alloc(3 * MiB, 'text')]);
    const layer = (name: string, store: (halves: Buffer[]) => Buffer[]) => {
      const plain = tar([file(`${name}/first`, data), file(`${name}/last`, name)]);
      return { plain, stored: Buffer.concat(store([plain.subarray(0, 700_000), plain.subarray(700_000)])) };
    };
    const tree = await treeOfLayers(
      layer('gzip', (halves) => halves.map((half) => gzipSync(half))),
      layer('padded', (halves) => [...halves.map((half) => gzipSync(half)), Buffer.alloc(5 * MiB)]),
      layer('zstd', (halves) => [...halves.flatMap((half) => [skippable, compress(half)]), skippable]),
      layer('plain', (halves) => halves),
    );
    for (const name of ['gzip', 'padded', 'zstd', 'plain']) {
      expect(tree[`${name}/last`]).toMatchObject({ text: name });
      expect(tree[`${name}/first`]).toEqual(tree['plain/first']);
    }
  });

  it('takes whiteout names in a plain tar as ordinary files', async () => {
    const tree = diskTree(await buildDisk(savedAs('root.tar', tar([file('a'), file('.wh.a')]))));
    expect(Object.keys(tree)).toEqual(['.wh.a', 'a']);
  });

  it('leaves nothing of deleted and replaced files in the disk', async () => {
    const secret = Buffer.alloc(2 * MiB + 5, 'a secret ');
    const disk = await diskOfLayers(
      [
        [file('deleted', secret), file('kept', 'kept'), file('replaced', secret), file('twice', secret), file('twice')],
        [file('.wh.deleted'), file('replaced', 'short')],
        [file('later', 'later')],
      ],
      { sizeBytes: 16 * MiB },
    );
    expect(readFileSync(disk).includes('secret')).toBe(false);
    expect(statSync(disk).blocks * 512).toBeLessThan(MiB);
    expect(diskTree(disk)).toMatchObject({ kept: { text: 'kept' }, later: { text: 'later' }, twice: { size: 0 } });
  });

  it.runIf(hasPrograms('umoci'))('gives the tree that umoci unpacks, for any layers', async () => {
    const name = fc.constantFrom('a', 'b', 'c');
    const change = fc.record({
      parents: fc.array(name, { maxLength: 2 }),
      name,
      kind: fc.constantFrom('file', 'file', 'linked', 'dir', 'symlink', 'whiteout', 'opaque'),
      size: fc.constantFrom(0, 1, 4095, 4096, 4097, 300_000),
      mode: fc.integer({ min: 0, max: 0o7777 }),
      uid: fc.nat(100_000),
    });
    const layers = fc.array(fc.array(change, { maxLength: 8 }), { minLength: 1, maxLength: 4 });
    const property = fc.asyncProperty(layers, async (changeLists) => {
      const members = changeLists.map((changes, layer) => {
        const removals: Member[] = [];
        const additions: Member[] = [];
        for (const [index, { parents, name, kind, size, ...attributes }] of changes.entries()) {
          const path = [...parents, name].join('/');
          const list = kind === 'whiteout' || kind === 'opaque' ? removals : additions;
          list.push(...parents.map((_, depth) => dir(parents.slice(0, depth + 1).join('/'))));
          if (kind === 'whiteout') list.push(file([...parents, `.wh.${name}`].join('/')));
          else if (kind === 'opaque') list.push(dir(path), file(`${path}/.wh..wh..opq`));
          else if (kind === 'dir') list.push(dir(path, attributes));
          else if (kind === 'symlink') list.push(symlink(path, '../elsewhere'));
          else list.push(file(path, seededBytes(`${layer} ${index}`, size), attributes));
          if (kind === 'linked') list.push(hardLink(`link-${layer}-${index}`, path));
        }
        return [...removals, ...additions];
      });
      const layout = writeLayout(scratchDir(), members);
      const bundle = join(scratchDir(), 'bundle');
      execFileSync('umoci', ['unpack', '--image', `${layout}:latest`, bundle]);
      const expected = withoutFields(folderTree(join(bundle, 'rootfs')), 'mtimeNs');
      expect(withoutFields(diskTree(await buildDisk(layout)), 'mtimeNs')).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns: 15 });
  });
});
