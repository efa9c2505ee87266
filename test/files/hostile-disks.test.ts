import { execFileSync } from 'node:child_process';
import { lstatSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { planLayer } from '../../builder/oci-export/layer-plan.js';
import { collect, isAllZero, loadSettings, MiB, SnapyardError } from '../../core/index.js';
import { Comparison, FileReader, FileSystem, ReadPool, ReadShare, walk } from '../../formats/index.js';
import { archiveFiles, listFiles, openNode, readFile } from '../../node/index.js';
import { diskOfLayers, savedAs } from '../builder/build-disk.js';
import { dir, file, hardLink, symlink } from '../support/images.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir, seededBytes } from '../support/scratch.js';
import { debugfs, newHome } from './fixture.js';

const XATTRS = { 'SCHILY.xattr.user.a': 'b', 'SCHILY.xattr.user.c': 'd'.repeat(99) };
const MEMBERS = [
  ...[dir('d/e'), file('d/f', 'f', { pax: XATTRS }), hardLink('h', 'd/f'), symlink('s', `${'./'.repeat(40)}d`)],
  ...[file('d/name-one'), file('d/name-two'), symlink('loop', 'loop'), symlink('up', '../../../d/f')],
];
const newDisk = (...more: typeof MEMBERS) => diskOfLayers([[...MEMBERS, ...more]], { sizeBytes: 6 * MiB });

async function nodeWith(diskFile: string) {
  const { home, library } = await newHome();
  await library.import({ name: 'app', diskFile });
  return openNode(loadSettings({}, { SNAPYARD_HOME: home }));
}

const openBytes = (bytes: Buffer) =>
  FileSystem.open(async (at, length) => bytes.subarray(at, at + length), bytes.length, 'it');

function renaming(from: string, to: string) {
  return (disk: string) => {
    const bytes = readFileSync(disk);
    bytes.write(to, bytes.indexOf(from), 'latin1');
    writeFileSync(disk, bytes);
  };
}

/** Gives a file or a folder two extents, which both start at the same block. */
function repeatingBlocks(path: string, count: number) {
  const words = [0x2f30a, 4, 0, 0, count, 1, count, count, 1];
  const places = words.map((word, index) => `sif ${path} block[${index}] ${word}`);
  return (disk: string) => debugfs(disk, ...places, `sif ${path} size ${2 * count * 4096}`);
}

function overlappingXattrs(disk: string) {
  const bytes = readFileSync(disk);
  const block = Number(/File ACL: (\d+)/.exec(debugfs(disk, 'stat /d/f'))![1]) * 4096;
  bytes.fill(0, block + 32, block + 4096);
  for (let at = block + 32; at < block + 32 + 253 * 16; at += 16)
    bytes.fill(2, at + 1, at + 2).writeUInt32LE(4096, at + 8);
  writeFileSync(disk, bytes);
}

describe.runIf(hasPrograms('debugfs'))('a hostile disk', () => {
  it.each<[string, (disk: string) => unknown, RegExp]>([
    ['a folder inside itself', (disk) => debugfs(disk, 'ln /d /d/e/back'), /no tree/],
    ['a name that leads out', renaming('name-one', '../../up'), /holds a slash/],
    ['one name twice', renaming('name-one', 'name-two'), /two entries/],
    ['a file of 16 EiB', (disk) => debugfs(disk, 'sif /d/f size 0xffffffffffffff00'), /16 TiB/],
    ['a folder that repeats its blocks', repeatingBlocks('/d/e', 100), /repeats its blocks/],
    ['a file larger than its disk', repeatingBlocks('/d/f', 1000), /share blocks/],
    ['a name of a deleted inode', (disk) => debugfs(disk, 'sif /d/f links_count 0'), /deleted inode/],
    ['attributes that overlap', overlappingXattrs, /attributes overlap/],
    ['a block map that leads outside', (disk) => debugfs(disk, 'sif /d/f flags 0'), /lies outside/],
    ['inodes of no size', (disk) => debugfs(disk, 'ssv inode_size 0'), /superblock is damaged/],
    ['no file system', (disk) => writeFileSync(disk, seededBytes(1, MiB)), /is not an ext4 file system/],
  ])('with %s is refused, and nothing is written', async (_name, damage, message) => {
    const [{ library }, disk, out] = [await newHome(), await newDisk(), scratchDir()];
    await library.import({ name: 'sound', diskFile: disk });
    damage(disk);
    await library.import({ name: 'bad', diskFile: disk });
    const refusal = { kind: 'bad-input', message: expect.stringMatching(message) };
    await expect(library.files.ls('bad', '/', { recursive: true })).rejects.toMatchObject(refusal);
    await expect(library.files.diff('sound', 'bad')).rejects.toMatchObject(refusal);
    await expect(library.files.cp('bad', '/', join(out, 'copy'))).rejects.toMatchObject(refusal);
    await expect(library.exportOci('bad', `oci-archive:${out}/image.tar`)).rejects.toMatchObject(refusal);
    expect(readdirSync(out)).toEqual([]);
  });

  it('has its links followed only inside the disk, and never on the host', async () => {
    const [{ library, cli }, outside, out] = [await newHome(), scratchDir(), scratchDir()];
    writeFileSync(join(outside, 'secret'), 'of the host');
    await library.import({ name: 'app', diskFile: await newDisk(symlink('d/out', outside)) });
    const cat = (path: string) => buffer(library.files.cat('app', path)).then(String, ({ code }) => code);
    const paths = ['/up', '/s/f', '/loop', '/d/out/secret', '/d', '/d/f/'];
    expect(await Promise.all(paths.map(cat))).toEqual([
      'f',
      'f',
      'link-loop',
      'no-such-file',
      'not-a-file',
      'no-such-file',
    ]);
    expect(await library.files.ls('app', '/loop')).toMatchObject([{ path: '/loop', type: 'symlink', target: 'loop' }]);
    expect(await cli.run('files', 'cat', 'app', '/none')).toMatchObject({ status: 3, stdout: '' });

    mkdirSync(join(out, 'd'));
    symlinkSync(outside, join(out, 'd/e'));
    await expect(library.files.cp('app', '/d', out)).rejects.toMatchObject({ code: 'bad-destination' });
    symlinkSync(join(outside, 'secret'), join(out, 'f'));
    await cli.ok('files', 'cp', 'app', '/d/f', out);
    await library.files.cp('app', '/d', join(out, 'new'));
    expect(lstatSync(join(out, 'new/out')).isSymbolicLink()).toBe(true);
    expect([readdirSync(outside), readFileSync(join(outside, 'secret'), 'utf8')]).toEqual([['secret'], 'of the host']);
  });

  it('has no file copied over a FIFO, or over a link like /dev/stdout', async () => {
    const [{ library }, out] = [await newHome(), scratchDir()];
    await library.import({ name: 'app', diskFile: await newDisk() });
    execFileSync('mkfifo', [join(out, 'fifo')]);
    symlinkSync('/proc/self/exe', join(out, 'link'));
    for (const name of ['fifo', 'link']) {
      await expect(library.files.cp('app', '/d/f', join(out, name))).rejects.toMatchObject({ code: 'bad-destination' });
      expect(lstatSync(join(out, name)).isFile()).toBe(false);
    }
  });

  it('is refused at once when it is too deep, or its holes would fill an image', async () => {
    const deep = Array(500).fill('a').join('/');
    const [{ library }, disk] = [
      await newHome(),
      await diskOfLayers([[...MEMBERS, dir(deep)]], { sizeBytes: 16 * MiB }),
    ];
    debugfs(disk, 'sif /d/f size 0xf0000000000');
    await library.import({ name: 'sparse', diskFile: disk });
    await expect(library.exportOci('sparse', `oci:${scratchDir()}`)).rejects.toMatchObject({ code: 'over-limit' });
    debugfs(disk, `cd ${deep}`, ...Array(13).fill('mkdir b\ncd b'));
    await library.import({ name: 'deep', diskFile: disk });
    await expect(library.files.ls('deep', '/', { recursive: true })).rejects.toMatchObject({ code: 'over-limit' });
  });

  it('can be interrupted within a hole, and gives no tar that its holes would fill', async () => {
    const disk = await newDisk();
    debugfs(disk, 'sif /d/name-one size 0x40000000', 'sif /d/name-two size 0xf0000000000');
    await using node = await nodeWith(disk);
    await expect(archiveFiles(node, 'app', '/', {}).next()).rejects.toMatchObject({ code: 'over-limit' });
    for (const read of [readFile, archiveFiles]) {
      const stop = new AbortController();
      const chunks = read(node, 'app', '/d/name-one', { signal: stop.signal });
      await chunks.next();
      setImmediate(() => stop.abort());
      await expect(chunks.next().then(() => chunks.next())).rejects.toMatchObject({ name: 'AbortError' });
    }
  });

  it('is refused when a block map leads to itself', async () => {
    const disk = await newDisk();
    const cleared = [0, 1, 2].map((index) => `sif /d/name-one block[${index}] 0`);
    debugfs(
      disk,
      ...cleared,
      ...['flags 0', 'size 0xf0000000000', 'block[TIND] 1400'].map((field) => `sif /d/name-one ${field}`),
    );
    const bytes = readFileSync(disk).fill(Buffer.from(Uint32Array.of(1400).buffer), 1400 * 4096, 1401 * 4096);
    const reader = new FileReader(await openBytes(bytes));
    reader.budget.countBytes(511 * MiB);
    await expect(reader.find('/d/name-one')).rejects.toMatchObject({ code: 'over-limit' });
  });

  it('is refused when hard links would have the same data compared without end', async () => {
    const names = Array.from({ length: 40 }, (_, index) => `n${index}`);
    const linked = await diskOfLayers(
      [[file('data', Buffer.alloc(MiB, 'Z')), ...names.map((name) => hardLink(name, 'data'))]],
      { sizeBytes: 8 * MiB },
    );
    const bytes = readFileSync(linked);
    const start = bytes.indexOf('Z'.repeat(4096));
    writeFileSync(linked, bytes.fill(0, start, start + MiB));
    const sparse = await newDisk(...names.map((name) => file(name)));
    debugfs(sparse, ...names.map((name) => `sif /${name} size ${MiB}`));
    const { library } = await newHome();
    await library.import({ name: 'linked', diskFile: linked });
    await library.import({ name: 'sparse', diskFile: sparse });
    await expect(library.files.diff('linked', 'sparse')).rejects.toMatchObject({ code: 'over-limit' });
    await expect(library.files.diff('sparse', 'linked')).rejects.toMatchObject({ code: 'over-limit' });
  });

  it.each(['mknod gone c 0 0', 'ea_set /d trusted.overlay.opaque y', 'ea_set /d user.overlay.redirect /x'])(
    'is not exported with the mark of overlayfs that %s makes',
    async (command) => {
      const disk = await newDisk();
      debugfs(disk, command);
      const planning = planLayer(undefined, await openBytes(readFileSync(disk)));
      await expect(planning).rejects.toMatchObject({ code: 'unsupported-entry' });
    },
  );

  it("is exported with a whiteout for its base's lost+found, if that held something", async () => {
    const [empty, full, without] = [
      await newDisk(),
      await newDisk(dir('lost+found'), file('lost+found/x')),
      await newDisk(),
    ];
    debugfs(without, 'rmdir /lost+found');
    const pathsOver = async (base: string) =>
      (await planLayer(await openBytes(readFileSync(base)), await openBytes(readFileSync(without)))).map(
        ({ path }) => path,
      );
    expect(await pathsOver(full)).toContain('.wh.lost+found');
    expect(await pathsOver(empty)).not.toContain('.wh.lost+found');
  });

  it('has the bytes of a name quoted in a patch', async () => {
    const [{ library }, disk] = [await newHome(), await newDisk(file('cafe-name', 'x\n'))];
    renaming('cafe-name', 'caf\xe9"\x9bame')(disk);
    await library.import({ name: 'before', diskFile: await newDisk() });
    await library.import({ name: 'after', diskFile: disk });
    expect(await library.files.diff('before', 'after', '/', { patch: true })).toMatchObject([
      { patch: '--- /dev/null\n+++ "b/caf\\351\\"\\233ame"\n@@ -0,0 +1,1 @@\n+x\n' },
    ]);
  });

  it('is read by many requests within one pool, of which a stalled download keeps next to nothing', async () => {
    await using node = await nodeWith(await newDisk());
    const list = (share: ReadShare) => collect(listFiles(node, 'app', { recursive: true, share }));
    const measured = new ReadShare(new ReadPool(MiB));
    await list(measured);
    const pool = new ReadPool(measured.heldBytes + 100);
    {
      using stalled = new ReadShare(pool);
      const download = readFile(node, 'app', '/d/f', { share: stalled });
      await download.next();
      using first = new ReadShare(pool);
      await list(first);
      await expect(list(new ReadShare(pool))).rejects.toMatchObject({ kind: 'unavailable', code: 'too-many-reads' });
      await download.return(undefined);
    }
    expect(pool.heldBytes).toBe(0);
    await expect(list(new ReadShare(new ReadPool(100)))).rejects.toMatchObject({ code: 'over-limit' });
  });

  it('gives every change or a clear error, whatever is changed in its metadata and its journal', async () => {
    const path = await newDisk();
    const sound = readFileSync(path);
    const blocks = [
      /\d+\s*$/.exec(debugfs(path, 'blocks /d'))![0],
      /block (\d+),/.exec(debugfs(path, 'imap /d'))![1],
    ].map(Number);
    const logged = savedAs(
      'logged',
      Buffer.concat(blocks.map((block) => sound.subarray(block * 4096, (block + 1) * 4096))),
    );
    debugfs(path, 'jo', `jw -b ${blocks} ${logged}`, 'jw -r 700,701', 'jc');
    const disk = readFileSync(path);
    // Only the journal has the folder's names now.
    disk.fill(0, blocks[0]! * 4096, (blocks[0]! + 1) * 4096);

    const isStoredOnce = async (was: number, is: number, length: number) =>
      sound.subarray(was, was + length).equals(disk.subarray(is, is + length));
    async function changedPaths() {
      const [a, b] = [await openBytes(sound), await openBytes(disk)];
      const [before, after, comparison] = [new FileReader(a), new FileReader(b), new Comparison(a, b, isStoredOnce)];
      await after.find('/s/f');
      const top = { path: '/', before: await before.root(), after: await after.root() };
      const changed: string[] = [];
      for await (const pair of walk(top, { before, after })) {
        if (await comparison.isChanged(pair)) changed.push(pair.path);
      }
      return changed;
    }
    expect(await changedPaths()).toEqual([]);

    const places: number[] = [];
    for (let at = 0; at < disk.length; at += 4) {
      if (!isAllZero(disk, at, at + 4) && disk.readInt32LE(at) !== -1) places.push(at, at + 1, at + 2, at + 3);
    }
    const edit = fc.tuple(fc.constantFrom(...places), fc.constantFrom(0, 1, 2, 5, 11, 47, 0x7f, 0x80, 0xff));
    const outcomes = new Set<string>();
    const property = fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 6, size: 'max' }), async (edits) => {
      const originals = edits.map(([at]) => disk[at]!);
      for (const [at, byte] of edits) disk[at] = byte;
      try {
        const changed = await changedPaths();
        outcomes.add(changed.length > 0 ? 'changed' : 'same');
      } catch (error) {
        if (!(error instanceof SnapyardError)) throw error;
        outcomes.add(error.message);
      } finally {
        for (const [index, [at]] of edits.entries()) disk[at] = originals[index]!;
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 1500 });
    expect([...outcomes]).toEqual(
      expect.arrayContaining(['changed', 'same', expect.stringContaining('journal is damaged')]),
    );
  });
});
