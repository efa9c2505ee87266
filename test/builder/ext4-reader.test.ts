import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { TreeEditor } from '../../builder/disk/tree-editor.js';
import { bytesData } from '../../builder/layers/file-tree.js';
import { checkLimit, LIMITS } from '../../builder/layers/limits.js';
import { findProgram, isAllZero, MiB, SnapyardError } from '../../core/index.js';
import { type Entry, Ext4Writer, newDirectory, readExt4 } from '../../formats/index.js';
import { canMountDisks, diskTree, inMountedDisk } from '../support/disk-tree.js';
import { dir, file, hardLink, symlink } from '../support/images.js';
import { scratchDir } from '../support/scratch.js';
import { diskOfLayers, savedAs } from './build-disk.js';

function readTree(bytes: Buffer) {
  const read = async (offset: number, length: number) => bytes.subarray(offset, offset + length);
  return readExt4(read, bytes.length, (total, amount) => checkLimit(LIMITS, total, amount));
}

async function edited(before: Buffer, sizeBytes: number, entries: Entry[]) {
  const after = Buffer.concat([before], sizeBytes);
  const sink = {
    write: (offset: number, bytes: Buffer) => void bytes.copy(after, offset),
    discard: (offset: number, length: number) => void after.fill(0, offset, offset + length),
  };
  const writer = await Ext4Writer.over(sink, await readTree(before), [{ offset: 0, length: before.length }]);
  await new TreeEditor(writer).addLayer(entries);
  await writer.finish({ sizeBytes });
  return after;
}

const GUEST_WORK = `mkdir -p d/many; seq 400 | sed 's|^|d/many/name-|' | xargs touch; head -c 3000000 /dev/urandom > random
  yes secret | head -c 99999 > deleted; sync -f .; rm deleted; fallocate -l 100000 reserved; ln random d/link
  for at in 1 3 5 7 9 11; do echo $at | dd of=sparse bs=8192 seek=$at status=none; done
  ln -s short s; ln -s $(seq -s/ 50) long; mknod c c 1 3; mknod b b 300 70000; mkfifo p; chown 70000:80000 d
  touch -d '2200-01-01 00:00:00.5' future; python3 -c '
import os
os.setxattr("random", "user.small", b"1")
os.setxattr("random", "user.large", b"2" * 900)
os.setxattr("d", "system.posix_acl_default", bytes.fromhex(
  "0200000001000600ffffffff02000400e803000004000400ffffffff10000400ffffffff20000400ffffffff"))'`;

describe.runIf(canMountDisks())('editing a disk', () => {
  const madeByMke2fs = async () => {
    const disk = join(scratchDir(), 'disk');
    execFileSync(findProgram('mke2fs')!, ['-qF', '-t', 'ext4', '-b', '4096', disk, '32M']);
    return disk;
  };

  it.each([
    ['our writer', () => diskOfLayers([[file('old', 'old')]], { sizeBytes: 32 * MiB })],
    ['mke2fs', madeByMke2fs],
  ])('keeps all that the kernel wrote to a disk from %s, grows it, and erases deleted data', async (_name, make) => {
    const disk = await make();
    inMountedDisk(disk, 'rw', GUEST_WORK);
    const before = readFileSync(disk);
    const { attributes } = newDirectory(0o644);
    const after = await edited(before, 48 * MiB, [
      { path: 'd/new', attributes, type: 'file', ...bytesData(Buffer.from('new')) },
    ]);
    expect([before.includes('secret'), after.includes('secret')]).toEqual([true, false]);
    const expected = { ...diskTree(disk), 'd/new': expect.objectContaining({ text: 'new' }) };
    writeFileSync(disk, after);
    expect(diskTree(disk)).toEqual(expected);
  });

  it('refuses a disk that is mounted, and one that is no ext4', async () => {
    const [disk, copy] = [await diskOfLayers([[]], { sizeBytes: 8 * MiB }), savedAs('copy', '')];
    inMountedDisk(disk, 'rw', 'sync -f .; cp "$1" "$2"', disk, copy);
    await expect(readTree(readFileSync(copy))).rejects.toMatchObject({ code: 'unclean-disk' });
    await expect(readTree(Buffer.alloc(MiB))).rejects.toMatchObject({ code: 'unsupported-disk' });
  });
});

it('gives a tree or a clear error, whatever is changed in the metadata', async () => {
  const xattrs = { 'SCHILY.xattr.user.a': 'b', 'SCHILY.xattr.user.c': 'd'.repeat(99) };
  const members = [dir('d/e'), file('d/f', 'f', { pax: xattrs }), symlink('s', 't'.repeat(70)), hardLink('h', 'd/f')];
  const disk = readFileSync(await diskOfLayers([members], { sizeBytes: 6 * MiB }));
  const places: number[] = [];
  for (let at = 0; at < disk.length; at += 4) {
    if (!isAllZero(disk, at, at + 4) && disk.readInt32LE(at) !== -1) places.push(at, at + 1, at + 2, at + 3);
  }
  const edit = fc.tuple(fc.constantFrom(...places), fc.constantFrom(0, 1, 2, 11, 47, 0x7f, 0x80, 0xff));
  const sink = { write() {}, discard() {} };
  const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 6, size: 'max' }), async (edits) => {
    const originals = edits.map(([at]) => disk[at]!);
    for (const [at, byte] of edits) disk[at] = byte;
    try {
      await (await Ext4Writer.over(sink, await readTree(disk), [])).finish({ sizeBytes: 64 * MiB });
    } catch (error) {
      if (!(error instanceof SnapyardError)) throw error;
    } finally {
      for (const [index, [at]] of edits.entries()) disk[at] = originals[index]!;
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});
