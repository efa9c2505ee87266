import { badInput, collect } from '../../core/index.js';
import {
  type ByteString,
  baseName,
  Comparison,
  type DiskInode,
  type Entry,
  EntryMaker,
  FileReader,
  type FileSystem,
  LOST_AND_FOUND,
  newDirectory,
  type Pair,
  quoteName,
  WHITEOUT_PREFIX,
  walk,
  withParents,
} from '../../formats/index.js';
import { bytesData } from '../layers/file-tree.js';

const hasSeveralNames = ({ before, after }: Pair): boolean =>
  after !== undefined && after.type !== 'directory' && Math.max(after.links, before?.links ?? 0) > 1;

function hasNewTime({ before, after }: Pair): boolean {
  const [was, is] = [before?.attributes, after?.attributes];
  return was?.mtimeSeconds !== is?.mtimeSeconds || was?.mtimeNanoseconds !== is?.mtimeNanoseconds;
}

/** A hard link cannot point into a lower layer, so a file's names are written all together or not at all. */
function addLinkedNames(pairs: readonly Pair[], changed: Set<Pair>): void {
  const linked = pairs.filter(hasSeveralNames);
  const formerNumbers = new Map(linked.map(({ before, after }) => [after?.number, before?.number]));
  const isRelinked = ({ before, after }: Pair): boolean =>
    before?.links !== after?.links || formerNumbers.get(after?.number) !== before?.number;
  const touched = linked.filter((pair) => changed.has(pair) || isRelinked(pair));
  const numbers = new Set(touched.map(({ after }) => after?.number));
  for (const pair of linked) if (numbers.has(pair.after?.number)) changed.add(pair);
}

/** Every ext4 has this folder, so an image needs it, or its removal, only if it holds something. */
async function isOfExt4({ path, before, after }: Pair, baseReader: FileReader | undefined): Promise<boolean> {
  if (path !== `/${LOST_AND_FOUND}` || (before && before.type !== 'directory')) return false;
  if (after) return after.type === 'directory';
  return !before || !(await baseReader?.names(before))?.size;
}

async function chooseChanges(base: FileSystem | undefined, disk: FileSystem): Promise<Pair[]> {
  const [before, after] = [base && new FileReader(base), new FileReader(disk)];
  const top = { path: '/', before: await before?.root(), after: await after.root() };
  const comparison = new Comparison(base, disk);
  const candidates: Pair[] = [];
  const changed = new Set<Pair>();
  for await (const found of walk(top, { before, after })) {
    const pair = found.after?.type === 'socket' ? { ...found, after: undefined } : found;
    const counts = (pair.before ?? pair.after) !== undefined && !(await isOfExt4(pair, before));
    if (counts && (hasNewTime(pair) || (await comparison.isChanged(pair)))) changed.add(pair);
    if (changed.has(pair) || pair.after?.type === 'directory' || hasSeveralNames(pair)) candidates.push(pair);
  }
  addLinkedNames(candidates, changed);
  return collect(withParents(candidates, (pair) => changed.has(pair)));
}

function whiteoutOf(path: ByteString): Entry {
  const name = baseName(path);
  const marker = `${path.slice(0, -name.length)}${WHITEOUT_PREFIX}${name}`;
  return { path: marker, attributes: newDirectory(0).attributes, type: 'file', ...bytesData(Buffer.alloc(0)) };
}

/** What an unpacker or overlayfs would take as an instruction, and not as part of the file. */
function markerIn(path: ByteString, inode: DiskInode | undefined): string | undefined {
  if (baseName(path).startsWith(WHITEOUT_PREFIX)) return 'such a name';
  if (inode?.type === 'character-device' && inode.major === 0 && inode.minor === 0) return 'a character device 0:0';
  const name = [...(inode?.attributes.xattrs?.keys() ?? [])].find((each) => /^(trusted|user)\.overlay\./.test(each));
  return name && `the attribute ${quoteName(name)}`;
}

/** The entries of the layer that turns `base`, or nothing, into `disk`. It reads file data only to compare it. */
export async function planLayer(base: FileSystem | undefined, disk: FileSystem): Promise<Entry[]> {
  const maker = new EntryMaker(disk);
  return (await chooseChanges(base, disk)).flatMap(({ path, after }) => {
    const marker = markerIn(path, after);
    if (marker) {
      const message = `An image cannot hold ${quoteName(path)}, since there ${marker} deletes or hides files.`;
      throw badInput('unsupported-entry', message, 'Change or remove it in a sandbox, and export a snapshot of that.');
    }
    const relative = path.slice(1) || '.';
    return (after ? maker.entryOf(relative, after) : whiteoutOf(relative)) ?? [];
  });
}
