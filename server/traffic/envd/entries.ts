import { posix } from 'node:path';
import { ignoring, isoTime } from '../../../core/index.js';
import type { Agent, FileStatus, FileType, GuestFiles } from '../../../runtime/index.js';
import { readMetadata } from './metadata.js';

const UNRESOLVED = ['ENOENT', 'ENOTDIR', 'ELOOP', 'EACCES', 'ENAMETOOLONG'];
/** The last second that a protobuf timestamp can hold. */
const LATEST_MS = Date.UTC(9999, 11, 31, 23, 59, 59);

const TYPE_LETTERS: Record<FileType, string> = {
  file: '-',
  directory: 'd',
  symlink: 'L',
  fifo: 'p',
  socket: 'S',
  'character-device': 'c',
  'block-device': 'b',
};

function permissionsOf({ type, mode }: FileStatus): string {
  return (
    TYPE_LETTERS[type] + [...'rwxrwxrwx'].map((letter, index) => (mode & (0o400 >> index) ? letter : '-')).join('')
  );
}

function typeOf({ type }: FileStatus): string {
  if (type === 'symlink') return 'FILE_TYPE_SYMLINK';
  return type === 'directory' ? 'FILE_TYPE_DIRECTORY' : 'FILE_TYPE_FILE';
}

/** Describes guest files as the message EntryInfo. */
export class Entries {
  readonly #names = new Map<string, Promise<{ owner: string; group: string }>>();

  constructor(
    private readonly agent: Agent,
    private readonly files: GuestFiles,
  ) {}

  /** A link shows its target's type and mode, unless it leads nowhere. */
  async describe(path: string, known?: FileStatus): Promise<object> {
    const status = known ?? (await this.files.lstat(path));
    const isSymlink = status.type === 'symlink';
    const resolved = isSymlink ? await ignoring(UNRESOLVED, this.files.realPath(path)) : undefined;
    const [target = status, metadata, names] = await Promise.all([
      resolved && ignoring(UNRESOLVED, this.files.stat(resolved)),
      readMetadata(this.files, resolved ?? path),
      this.#namesOf(status),
    ]);
    const modifiedMs = Math.min(Math.max(0, Number(status.modifiedNs / 1_000_000n)), LATEST_MS);
    return {
      name: posix.basename(path) || '/',
      path,
      type: typeOf(target),
      size: String(status.size),
      mode: target.mode & 0o777,
      permissions: permissionsOf(status),
      ...names,
      modifiedTime: isoTime(modifiedMs),
      symlinkTarget: isSymlink ? (resolved ?? status.linkTarget).toString() : undefined,
      isSymlink: isSymlink || undefined,
      metadata,
    };
  }

  #namesOf({ uid, gid }: FileStatus): Promise<{ owner: string; group: string }> {
    const key = `${uid}:${gid}`;
    const { user } = this.files;
    const names =
      this.#names.get(key) ??
      Promise.resolve(uid === user.uid && gid === user.gid ? user : this.agent.lookUpUser(key)).then((found) => ({
        owner: found.name || String(uid),
        group: found.groupName || String(gid),
      }));
    this.#names.set(key, names);
    return names;
  }
}
