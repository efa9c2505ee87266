// The kernel writes each disk, and says what is on it.
import { copyFileSync, lstatSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';
import { MiB } from '../../core/index.js';
import { fromByteString } from '../../formats/index.js';
import { buildDisk, diskOfLayers, savedAs } from '../builder/build-disk.js';
import { canMountDisks, diskTree, folderTree, inMountedDisk, type Tree, withoutFields } from '../support/disk-tree.js';
import { file } from '../support/images.js';
import { hasPrograms } from '../support/requirements.js';
import { scratchDir } from '../support/scratch.js';
import { debugfs, formattedDisk, newHome, unpacked } from './fixture.js';

/** `sync FILE` commits the journal, and leaves the blocks' own places as they were. */
const GUEST_WORK = `mkdir -p d/many gone; seq 400 | sed 's|^|d/many/name-|' | xargs touch
  head -c 3000000 /dev/urandom > random; ln random d/link; fallocate -l 100000 reserved
  for at in 1 3 5 7 9 11; do echo $at | dd of=sparse bs=8192 seek=$at status=none; done; truncate -s 9M sparse
  ln -s /random s; ln -s $(seq -s/ 50) long; mknod c c 1 3; mknod b b 300 70000; mkfifo p; chown 70000:3000000 d
  touch -d '2200-01-01 00:00:00.5' future; touch -d '1960-01-01 00:00:00.25' past; echo x > setuid; chmod 4755 setuid
  mkdir -m 1777 sticky
  echo bytes > "$(printf 'd/\\377\\033[2J\\n')"; mkdir d/$(seq -s- 60); echo deep > d/$(seq -s- 60)/f
  python3 -c '
import os, socket
socket.socket(socket.AF_UNIX).bind("socket")
os.setxattr("random", "user.small", b"1")
os.setxattr("random", "user.large", bytes(range(256)) * 3)
os.setxattr("d", "system.posix_acl_default", bytes.fromhex(
  "0200000001000600ffffffff02000400e803000004000400ffffffff10000400ffffffff20000400ffffffff"))'
  seq 900 | sed 's|^|gone/name-|' | xargs touch; sync random; rm -r gone; sync .
  head -c 300000 /dev/urandom > reused; printf '\\300\\073\\071\\230 like the journal' > magic; touch last; sync reused magic last
  cp "$1" "$2"`;

const TYPES = { dir: 'directory', char: 'character-device', block: 'block-device' };

function listingOf(tree: Tree) {
  return Object.entries(tree).map(([path, { type, uid, gid, mode = '777', size, target }]) => ({
    path: `/${fromByteString(path)}`,
    type: TYPES[String(type)] ?? type,
    mode: Number.parseInt(String(mode), 8),
    ...{ uid, gid },
    ...(type === 'file' && { size }),
    ...(type === 'symlink' && { target }),
  }));
}

const ofTypes = (tree: Tree, ...types: string[]) =>
  Object.fromEntries(Object.entries(tree).filter(([, { type }]) => types.includes(String(type))));

describe.runIf(canMountDisks() && hasPrograms('umoci', 'debugfs'))('a disk that was captured while mounted', () => {
  it.each([
    ['our writer', () => diskOfLayers([[file('old', 'old')]], { sizeBytes: 32 * MiB }), 'ordered'],
    ['mke2fs, with checksums and all data in the journal', async () => formattedDisk('-b', '4096'), 'journal'],
    ['mke2fs, with 1 KiB blocks', async () => formattedDisk('-b', '1024', '-O', '^metadata_csum'), 'ordered'],
  ])('gives the tree that the kernel shows, when made by %s', async (_name, make, journalMode) => {
    const [disk, dirty, recovered] = [await make(), savedAs('dirty', ''), savedAs('recovered', '')];
    if (journalMode === 'journal') debugfs(disk, 'ssv default_mount_opts 0x2c');
    inMountedDisk(disk, 'rw', GUEST_WORK, disk, dirty);
    copyFileSync(dirty, recovered);
    expect(debugfs(recovered, 'ls /')).not.toContain('last');
    inMountedDisk(recovered, 'rw', 'true');
    const tree = diskTree(recovered);
    expect(Object.keys(tree)).toContain('last');

    const { library } = await newHome();
    await library.import({ name: 'dirty', diskFile: dirty });
    const listed = await library.files.ls('dirty', '/', { recursive: true });
    expect(listed.filter(({ path }) => path !== '/lost+found')).toMatchObject(listingOf(tree));
    expect(String(await buffer(library.files.cat('dirty', 'd/../magic')))).toContain('like the journal');
    expect(await buffer(library.files.cat('dirty', '/s'))).toHaveLength(3_000_000);

    const copy = join(scratchDir(), 'copy');
    await library.files.cp('dirty', '/', copy);
    const { 'lost+found': _, ...copied } = folderTree(copy);
    const unkept = ['uid', 'gid', 'xattrs', 'mtimeNs'];
    const expected = { ...ofTypes(tree, 'file', 'dir', 'symlink'), setuid: { ...tree.setuid, mode: '0755' } };
    expect(withoutFields(copied, ...unkept)).toEqual(withoutFields(expected, ...unkept));
    expect(lstatSync(join(copy, 'sparse')).blocks * 512).toBeLessThan(MiB);

    const layout = join(scratchDir(), 'layout');
    await library.exportOci('dirty', `oci:${layout}:v1`);
    const { socket, ...exported } = tree;
    expect(socket?.type).toBe('socket');
    expect(folderTree(unpacked(layout, 'v1'))).toEqual(exported);
    expect(diskTree(await buildDisk(`oci:${layout}:v1`, { sizeBytes: 32 * MiB }))).toEqual(exported);

    await library.import({ name: 'recovered', diskFile: recovered });
    expect(await library.files.diff('dirty', 'recovered')).toEqual([]);
  });

  it('reads files and folders that have block maps in place of extents', async () => {
    const [{ library }, disk] = [await newHome(), formattedDisk('-b', '1024')];
    // With these blocks, the third level starts just past 64 MiB.
    const work = `mkdir d; touch d/f; chattr -e d d/f; head -c 400000 /dev/urandom >> d/f
      echo far | dd of=d/f bs=1M seek=65 conv=notrunc status=none; lsattr -d d d/f`;
    expect(String(inMountedDisk(disk, 'rw', work))).not.toContain('e');
    await library.import({ name: 'mapped', diskFile: disk });
    const copy = scratchDir();
    await library.files.cp('mapped', '/d', copy);
    expect(withoutFields(folderTree(copy), 'mtimeNs')).toEqual(withoutFields(diskTree(disk), 'mtimeNs'));
  });

  it('replays a journal that has wrapped, and leaves out a transaction with no sound commit', async () => {
    const [disk, dirty] = [formattedDisk('-b', '1024', '-J', 'size=1'), savedAs('dirty', '')];
    inMountedDisk(disk, 'rw', 'for n in $(seq 250); do mkdir $n; sync $n; done; cp "$1" "$2"', disk, dirty);
    const { library } = await newHome();
    await library.import({ name: 'whole', diskFile: dirty });
    expect(await library.files.ls('whole')).toHaveLength(251);

    const bytes = readFileSync(dirty);
    const isCommit = (at: number) => bytes.toString('hex', at, at + 8) === 'c03b399800000002';
    const commits = Array.from({ length: bytes.length / 1024 }, (_, block) => block * 1024).filter(isCommit);
    const newest = commits.toSorted((a, b) => bytes.readUInt32BE(a + 8) - bytes.readUInt32BE(b + 8)).at(-1)!;
    expect(newest).not.toBe(commits.at(-1));
    bytes[newest + 100] ^= 1;
    writeFileSync(dirty, bytes);
    await library.import({ name: 'torn', diskFile: dirty });
    expect(await library.files.diff('torn', 'whole')).toEqual([{ path: '/250', change: 'added', type: 'directory' }]);
  });
});
