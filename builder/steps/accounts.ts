import { badInput, collect, MiB } from '../../core/index.js';
import {
  type Attributes,
  type ByteString,
  denseContent,
  type Entry,
  type Inode,
  lookingUp,
  newDirectory,
  toByteString,
} from '../../formats/index.js';
import { findInode } from '../disk/resolve-path.js';
import { bytesData, type FileTree, treeEntries } from '../layers/file-tree.js';

const MAX_TABLE_BYTES = 16 * MiB;
const FIRST_USER_ID = 1000;

export type Owner = Pick<Attributes, 'uid' | 'gid'>;

function find({ root }: FileTree, ...names: string[]): Promise<Inode | undefined> {
  return lookingUp(() => findInode(root, names));
}

async function readTable(
  tree: FileTree,
  name: string,
): Promise<{ text: ByteString; rows: string[][]; attributes?: Attributes }> {
  const file = await find(tree, 'etc', name);
  if (file?.type !== 'file') return { text: '', rows: [] };
  if (file.size > MAX_TABLE_BYTES) throw badInput('over-limit', `/etc/${name} is over 16 MiB.`, 'Use numeric ids.');
  const text = Buffer.concat(await collect(denseContent(tree.dataOf(file)))).toString('latin1');
  return { text, rows: text.split('\n').map((line) => line.split(':')), attributes: file.attributes };
}

/** The numbers that follow a name in /etc/passwd or /etc/group. A number stands for itself, as user and as group. */
async function findIds(tree: FileTree, table: 'passwd' | 'group', name: string): Promise<[number, number]> {
  if (/^\d+$/.test(name)) return [Number(name), Number(name)];
  const row = (await readTable(tree, table)).rows.find(([first]) => first === toByteString(name));
  if (row && /^\d+$/.test(row[2] ?? '')) return [Number(row[2]), Number(row[3]) || 0];
  if (name === 'root') return [0, 0];
  const message = `${JSON.stringify(name)} is not in the image's /etc/${table}.`;
  throw badInput('unknown-user', message, 'Add it in an earlier step, or use a number.');
}

/** Reads `user` or `user:group` against the image's own accounts. */
export async function findOwner(tree: FileTree, owner: string | undefined): Promise<Owner> {
  const [user, group] = owner?.split(':') ?? [];
  const [uid, gid] = await findIds(tree, 'passwd', user || '0');
  return { uid, gid: group ? (await findIds(tree, 'group', group))[0] : gid };
}

/** The entries that add an account, with a home and the right to use sudo. None when it is there already. */
export async function newAccountEntries(tree: FileTree, user: string): Promise<Entry[]> {
  const [name = ''] = user.split(':');
  const [passwd, group, shadow] = [
    await readTable(tree, 'passwd'),
    await readTable(tree, 'group'),
    await readTable(tree, 'shadow'),
  ];
  if (/^(\d+|root)$/.test(name) || passwd.rows.some(([first]) => first === name)) return [];
  if (!/^[a-z_][\w-]{0,31}$/i.test(name)) {
    throw badInput(
      'bad-user',
      `${JSON.stringify(name)} cannot name a user.`,
      'Use up to 32 letters, digits, "_" and "-".',
    );
  }
  const taken = new Set([...passwd.rows, ...group.rows].map((row) => Number(row[2])));
  let uid = FIRST_USER_ID;
  while (taken.has(uid)) uid++;
  const ownGroup = group.rows.find(([first]) => first === name);
  const owner = { uid, gid: Number(ownGroup?.[2]) || uid };

  const textFile = (path: string, text: ByteString, attributes: Attributes): Entry => ({
    path,
    attributes,
    type: 'file',
    ...bytesData(Buffer.from(text, 'latin1')),
  });
  const appended = (path: string, { text, attributes }: typeof passwd, line: string): Entry =>
    textFile(
      path,
      `${text}${text === '' || text.endsWith('\n') ? '' : '\n'}${line}\n`,
      attributes ?? newDirectory(0o644).attributes,
    );
  const shell = (await find(tree, 'bin', 'bash')) ? '/bin/bash' : '/bin/sh';
  const entries = [appended('etc/passwd', passwd, `${name}:x:${uid}:${owner.gid}::/home/${name}:${shell}`)];
  if (!ownGroup) entries.push(appended('etc/group', group, `${name}:x:${uid}:`));
  if (shadow.attributes) entries.push(appended('etc/shadow', shadow, `${name}:*:::::::`));
  // The rule is there for a later step that installs sudo, too.
  const rules = await find(tree, 'etc', 'sudoers.d');
  if (!rules) entries.push({ path: 'etc/sudoers.d', attributes: newDirectory().attributes, type: 'directory' });
  if (!rules || rules.type === 'directory') {
    entries.push(
      textFile(`etc/sudoers.d/${name}`, `${name} ALL=(ALL:ALL) NOPASSWD: ALL\n`, newDirectory(0o440).attributes),
    );
  }
  return [...entries, ...(await homeEntries(tree, name, owner))];
}

async function homeEntries(tree: FileTree, name: string, owner: Owner): Promise<Entry[]> {
  const existing = await find(tree, 'home', name);
  const attributes = { ...(existing ?? newDirectory()).attributes, ...owner };
  const entries: Entry[] = [{ path: `home/${name}`, attributes, type: 'directory' }];
  const skeleton = await find(tree, 'etc', 'skel');
  if (existing || skeleton?.type !== 'directory') return entries;
  for await (const entry of treeEntries(tree, skeleton)) {
    if (entry.path === '') continue;
    const moved = { ...entry, path: `home/${name}/${entry.path}`, attributes: { ...entry.attributes, ...owner } };
    entries.push(moved.type === 'hard-link' ? { ...moved, target: `home/${name}/${moved.target}` } : moved);
  }
  return entries;
}
