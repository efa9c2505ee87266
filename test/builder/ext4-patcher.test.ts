import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { findEntry } from '../../builder/disk/resolve-path.js';
import { TreeEditor } from '../../builder/disk/tree-editor.js';
import { bytesData } from '../../builder/layers/file-tree.js';
import { GiB, log, MiB, parseRefName } from '../../core/index.js';
import {
  type Entry,
  Ext4Patcher,
  Ext4Writer,
  lookingUp,
  NeedsWholeTree,
  newDirectory,
  readExt4,
} from '../../formats/index.js';
import { canMountDisks, diskTree, inMountedDisk } from '../support/disk-tree.js';
import { dir, file, hardLink, symlink, tar } from '../support/images.js';
import { seededBytes } from '../support/scratch.js';
import { diskOfLayers, savedAs } from './build-disk.js';
import { builderOf } from './build-recipe.js';

const sizeBytes = 16 * MiB;

function sinkOver(disk: Buffer) {
  return {
    write: (offset: number, bytes: Buffer) =>
      void bytes.copy(disk.fill(0, offset, Math.ceil((offset + bytes.length) / 4096) * 4096), offset),
    discard: (offset: number, length: number) => void disk.fill(0, offset, offset + length),
  };
}

const readerOf = (disk: Buffer, onRead?: () => void) => async (offset: number, length: number) => {
  onRead?.();
  return disk.subarray(offset, offset + length);
};

async function patched(before: Buffer, entries: Entry[], onRead?: () => void) {
  const after = Buffer.from(before);
  const patcher = await Ext4Patcher.open(readerOf(before, onRead), before.length, () => {});
  patcher.sink = sinkOver(after);
  for (const { path } of entries) await lookingUp(() => findEntry(patcher.root, path.split('/')));
  await new TreeEditor(patcher).addLayer(entries);
  await patcher.finish({ sizeBytes });
  return after;
}

async function rewritten(before: Buffer, entries: Entry[]) {
  const after = Buffer.from(before);
  const disk = await readExt4(readerOf(before), before.length, () => {});
  const writer = await Ext4Writer.over(sinkOver(after), disk, [{ offset: 0, length: before.length }]);
  await new TreeEditor(writer).addLayer(entries);
  await writer.finish({ sizeBytes });
  return after;
}

const newFile = (path: string, data = Buffer.from('new')): Entry => ({
  path,
  attributes: newDirectory(0o644).attributes,
  type: 'file',
  ...bytesData(data),
});

describe.runIf(canMountDisks())('a change in place', () => {
  it('gives the tree that writing all metadata again gives, one change after another', async () => {
    const many = Array.from({ length: 100 }, (_, at) => file(`many/${String(at).padEnd(70, 'x')}`));
    const base = [
      dir('empty'),
      file('d/secret', 'a secret'),
      file('d/linked', 'l'),
      hardLink('link', 'd/linked'),
      symlink('s', 'd'),
    ];
    const first = readFileSync(await diskOfLayers([[...base, ...many]], { sizeBytes }));
    const change = fc.record({
      path: fc.constantFrom(
        'new',
        'link',
        'd/secret',
        's/linked',
        'empty/a',
        'many/new',
        'a/b/c',
        'd/e/f',
        many[7]!.path,
      ),
      kind: fc.constantFrom('file', 'file', 'big', 'parent', 'link', 'symlink'),
    });
    const property = fc.asyncProperty(
      fc.array(fc.array(change, { maxLength: 5 }), { minLength: 1, maxLength: 3 }),
      async (steps) => {
        let [ours, expected] = [first, first];
        for (const changes of steps) {
          const entries = changes.flatMap(({ path, kind }, index): Entry[] => {
            const { attributes } = newDirectory(0o700 + index);
            if (kind === 'parent')
              return [{ path: path.startsWith('many') ? 'many' : 'd', attributes, type: 'directory' }];
            if (kind === 'symlink') return [{ path, attributes, type: 'symlink', target: 't' }];
            const added = newFile(path, seededBytes(index, kind === 'big' ? 200_000 : 10));
            return kind === 'link'
              ? [added, { path: `to-${index}-${steps.indexOf(changes)}`, attributes, type: 'hard-link', target: path }]
              : [added];
          });
          [ours, expected] = [await patched(ours, entries), await rewritten(expected, entries)];
        }
        expect(diskTree(savedAs('ours', ours))).toEqual(diskTree(savedAs('expected', expected)));
        expect(ours.includes('a secret')).toBe(expected.includes('a secret'));
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 8 });
  });

  it('reads only the directories on its way', async () => {
    const files = Array.from({ length: 5000 }, (_, at) => file(`usr/${at % 10}/${at % 500}/${at}`));
    let reads = 0;
    await patched(readFileSync(await diskOfLayers([files], { sizeBytes })), [newFile('usr/3/new')], () => reads++);
    expect(reads).toBeLessThan(200);
  });

  it('is refused on a disk that was mounted, and when it needs more than the disk has', async () => {
    const attributed = file('attributed', '', { pax: { 'SCHILY.xattr.user.a': 'b'.repeat(500) } });
    const disk = await diskOfLayers([[attributed]], { sizeBytes });
    const manyFiles = Array.from({ length: 1000 }, (_, at) => newFile(`${at}`, Buffer.alloc(0)));
    for (const entries of [[newFile('big', Buffer.alloc(sizeBytes))], manyFiles, [newFile('attributed')]]) {
      await expect(patched(readFileSync(disk), entries)).rejects.toThrow(NeedsWholeTree);
    }
    inMountedDisk(disk, 'rw', 'true');
    await expect(patched(readFileSync(disk), [])).rejects.toThrow(NeedsWholeTree);
  });

  it('serves COPY, WORKDIR and a new user, which fall back to the whole tree when it is refused', async () => {
    const debug = vi.spyOn(log, 'debug');
    onTestFinished(() => debug.mockRestore());
    const reasons = () => debug.mock.calls.splice(0).filter(([text]) => text.includes('written again'));
    const base = tar([
      file('etc/passwd', 'app:x:7:8\n'),
      file('etc/skel/d/rc'),
      dir('home'),
      dir('usr/bin'),
      symlink('bin', 'usr/bin'),
    ]);
    const { build, buildTree } = builderOf({ 'base.tar': base, 'root/bin/tool': 't', 'root/etc/skel/d/more': '' });
    await build('FROM ./base.tar\nWORKDIR /usr/src\nCOPY --chown=app root /\nCOPY root/bin/tool /bin');
    const steps = [{ label: 'USER', kind: 'user', user: 'user', creates: true } as const];
    const stages = [{ base: { kind: 'template', reference: parseRefName('app') } as const, steps }];
    expect(await buildTree({ stages })).toMatchObject({
      'usr/bin/tool': { text: 't' },
      'home/user/d/more': { uid: 1000 },
      'etc/sudoers.d/user': { uid: 0, text: 'user ALL=(ALL:ALL) NOPASSWD: ALL\n' },
    });
    expect(reasons()).toEqual([]);
    const grown = await build('FROM app\nCOPY root /again', { freeDiskBytes: 5 * GiB });
    expect([grown.parts.disk?.size, reasons().length]).toEqual([6 * GiB, 1]);
  });
});
