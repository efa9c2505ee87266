import { execFileSync } from 'node:child_process';
import { closeSync, openSync, readFileSync, statSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { DiskFile } from '../../builder/disk/disk-file.js';
import { TreeEditor } from '../../builder/disk/tree-editor.js';
import { findProgram, GiB, MiB } from '../../core/index.js';
import { type Entry, Ext4Writer, newDirectory } from '../../formats/index.js';
import { canMountDisks, diskTree, expectCleanDisk, inMountedDisk } from '../support/disk-tree.js';
import { file } from '../support/images.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { buildDisk, diskOfLayers } from './build-disk.js';

const { attributes } = newDirectory();

async function diskOfEntries(entries: Entry[], sizeBytes?: number) {
  const path = join(scratchDir(), 'disk');
  using disk = new DiskFile(path);
  const writer = new Ext4Writer(disk);
  await new TreeEditor(writer).addLayer(entries);
  disk.finish(await writer.finish({ sizeBytes }));
  expectCleanDisk(path);
  return path;
}

describe.runIf(canMountDisks())('the ext4 writer', () => {
  it('gives the same bytes for the same image', async () => {
    const layers = [
      [file('b', seededBytes(1, 9000)), file('a/c', 'c')],
      [file('.wh.b'), file('d', 'd')],
    ];
    const [first, second] = [
      await diskOfLayers(layers, { sizeBytes: 16 * MiB }),
      await diskOfLayers(layers, { sizeBytes: 16 * MiB }),
    ];
    expect(readFileSync(first).equals(readFileSync(second))).toBe(true);
  });

  it('lays each file out in one page-aligned run', async () => {
    const data = seededBytes(2, MiB + 1);
    const disk = readFileSync(await diskOfLayers([[file('small', 'x'), file('data', data)]], { sizeBytes: 16 * MiB }));
    expect(disk.indexOf(data) % 4096).toBe(0);
  });

  it('indexes directories, on two levels where one is not enough, so that the kernel finds every name', async () => {
    const names = (folder: string, count: number, length: (index: number) => number) =>
      Array.from({ length: count }, (_, index) => `${folder}/${String(index).padEnd(length(index), '\xe9')}`);
    const paths = [...names('one', 500, (index) => (index % 255) + 1), ...names('two', 8000, () => 255)];
    const disk = await diskOfEntries(paths.map((path) => ({ path, attributes, type: 'fifo' })));
    const dump = execFileSync(findProgram('debugfs')!, ['-R', 'htree two', disk], { maxBuffer: GiB, stdio: 'pipe' });
    expect(dump.toString()).toContain('Indirect levels: 1');
    expect(Object.keys(diskTree(disk)).sort()).toEqual(['one', 'two', ...paths].sort());
  });

  it('holds more subdirectories than a link count can', async () => {
    const entries = Array.from(
      { length: 65_010 },
      (_, index): Entry => ({ path: `d/${index}`, attributes, type: 'directory' }),
    );
    expect(inMountedDisk(await diskOfEntries(entries), 'ro', 'stat -c %h d; ls -f d | wc -l')).toBe('1\n65012\n');
  });

  it('holds a file of over 4 GiB in one run', async () => {
    const size = 4 * GiB + MiB + 3;
    const zeros = Buffer.alloc(MiB);
    async function* content() {
      for (let done = 0; done < size - 3; done += MiB) yield zeros;
      yield Buffer.from('end');
    }
    const ranges = [{ offset: 0, length: size }];
    const disk = await diskOfEntries([{ path: 'big', attributes, type: 'file', size, ranges, content }]);
    expect(inMountedDisk(disk, 'ro', 'stat -c %s big; tail -c 3 big')).toBe(`${size}\nend`);
    expect(statSync(disk).size).toBeGreaterThan(size + 2 * GiB);
  });

  it('keeps the holes of a file with a deep extent tree, from a folder and from GNU tar', async () => {
    const folder = scratchDir();
    const fd = openSync(join(folder, 'sparse'), 'w');
    for (let piece = 0; piece < 1500; piece++) writeSync(fd, `piece ${piece}`, piece * 16_384 + 100);
    writeSync(fd, 'end', 5 * GiB);
    closeSync(fd);
    const sources = ['gnu', 'pax'].map((format) => {
      const archive = join(scratchDir(), 'root.tar');
      execFileSync('tar', ['-cSf', archive, `--format=${format}`, '-C', folder, '.']);
      return archive;
    });
    for (const source of [folder, ...sources]) {
      const disk = await buildDisk(source);
      expectCleanDisk(disk);
      const script = 'cmp -n 30000000 sparse "$1"; tail -c 3 sparse; du -m sparse';
      expect(inMountedDisk(disk, 'ro', script, join(folder, 'sparse'))).toBe('end6\tsparse\n');
    }
  });

  it('leaves room to write, and keeps unused metadata as holes', async () => {
    const disk = await diskOfLayers([[file('d/a', 'a')]]);
    expect(statSync(disk).blocks * 512).toBeLessThan(MiB / 4);
    const script = 'stat -f -c "%a %d" .; rm d/a; seq 3000 | xargs mkdir; fallocate -l 3G big; echo x > 77/x';
    const [freeBlocks, freeInodes] = inMountedDisk(disk, 'rw', script).split(' ').map(Number);
    expect(freeBlocks! * 4096).toBeGreaterThan(3 * GiB);
    expect(freeInodes).toBeGreaterThan(250_000);
    expectCleanDisk(disk);
  });

  it('names the size that an image needs, and that size works', async () => {
    const layers = [[file('data', seededBytes(3, 9 * MiB))]];
    const error = await diskOfLayers(layers, { sizeBytes: 8 * MiB }).catch((thrown) => thrown);
    expect(error).toMatchObject({ kind: 'bad-input', code: 'disk-too-small' });
    const neededMiB = Number(/at least (\d+) MiB/.exec(error.message)?.[1]);
    expectCleanDisk(await diskOfLayers(layers, { sizeBytes: neededMiB * MiB }));
    await expect(diskOfLayers(layers, { sizeBytes: (neededMiB - 1) * MiB })).rejects.toThrow(`${neededMiB} MiB`);
  });

  it.each([6 * MiB, 128 * MiB, 128 * MiB + 4096, 1_000_001_536, 300 * GiB])('is clean at %i bytes', async (size) => {
    expect(statSync(await diskOfEntries([{ path: 'a', attributes, type: 'fifo' }], size)).size).toBe(size);
  });
});
