import {
  chmod,
  type FileHandle,
  link,
  mkdir,
  open,
  readdir,
  readFile,
  rename,
  rm,
  rmdir,
  stat,
  unlink,
} from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { badInput, errorCode, forEachConcurrent, ignoring, MiB, newNonce, unavailable } from '../../../core/index.js';
import {
  type Backend,
  type CallOptions,
  type CellValue,
  checkReadSize,
  isCellKey,
  type ListedObject,
  type ReadOptions,
  type StagedWrite,
} from '../backend.js';
import { advanceCell, prepareCell, readCell } from './cells.js';
import { makeDurableDirectory, removeEntry, syncDirectory, syncParents, writeNewFile } from './durable.js';
import { Folder } from './folder.js';
import { listFolder, NOT_OBJECTS, STAGING_DIRECTORY } from './listing.js';

const MOVE_ATTEMPTS = 8;
const STALE_READ_ATTEMPTS = 4;
const MAX_KEY_IN_TOKEN = 200;
const STREAM_CHUNK_BYTES = MiB / 4;

interface Move {
  by: typeof rename;
  /** Whether what is at the key now is this write. NFS fails a rename or a link that it had to send twice. */
  isOwn(path: string): Promise<boolean>;
  checkWanted(): void;
  isDurable?: boolean;
}

/** `posix_fs`: a folder, local or shared. It relies on atomic `rename` and `link`, and on no lock. */
export class PosixBackend implements Backend {
  readonly location: string;
  protected readonly folder: Folder;
  readonly #staging: string;
  /** Folders at the top whose own names are durable. Nothing removes those. */
  readonly #syncedTops = new Set<string>();

  constructor(path: string) {
    this.location = resolve(path);
    this.folder = new Folder(this.location);
    this.#staging = join(this.location, STAGING_DIRECTORY);
  }

  get(key: string, { range, signal }: ReadOptions = {}): Promise<Buffer | undefined> {
    return this.folder.read({ signal }, async ({ allowFor }) => {
      for (let attempt = 1; ; attempt++) {
        signal?.throwIfAborted();
        const file = await this.#open(key);
        if (!file) return undefined;
        try {
          const { offset = 0, length = Number.POSITIVE_INFINITY } = range ?? {};
          const wanted = length > 8 * MiB ? Math.max(0, Math.min(length, (await file.stat()).size - offset)) : length;
          checkReadSize(wanted);
          allowFor(wanted);
          return await readRange(file, offset, wanted);
        } catch (error) {
          // On NFS an open file does not outlive its replacement by another machine, as when a pack is compacted.
          if (errorCode(error) !== 'ESTALE' || attempt === STALE_READ_ATTEMPTS) throw error;
        } finally {
          await file.close();
        }
      }
    });
  }

  async stream(key: string, options: ReadOptions = {}): Promise<AsyncIterable<Buffer> | undefined> {
    const file = await this.folder.open({ signal: options.signal }, () => this.#open(key));
    return file && this.#chunksOf(file, options);
  }

  put(key: string, bytes: Buffer, { signal, expendable }: CallOptions & { expendable?: boolean } = {}): Promise<void> {
    return this.folder.write({ signal }, async ({ checkWanted, allowFor }) => {
      allowFor(bytes.length);
      const temporary = await this.#temporaryPath(key, signal);
      await writeNewFile(temporary, bytes, !expendable);
      const isOwn = async (path: string): Promise<boolean> => (await readFile(path)).equals(bytes);
      try {
        await this.#move(temporary, key, { by: rename, isOwn, checkWanted, isDurable: !expendable });
      } catch (error) {
        await rm(temporary, { force: true });
        throw error;
      }
    });
  }

  create(key: string, bytes: Buffer, { signal }: CallOptions = {}): Promise<boolean> {
    return this.folder.write({ signal }, async ({ checkWanted, allowFor }) => {
      allowFor(bytes.length);
      const temporary = await this.#temporaryPath(key, signal);
      await writeNewFile(temporary, bytes);
      const isOwn = async (path: string): Promise<boolean> =>
        (await identityOf(path)) === (await identityOf(temporary));
      try {
        await this.#move(temporary, key, { by: link, isOwn, checkWanted });
        return true;
      } catch (error) {
        if (errorCode(error) !== 'EEXIST') throw error;
        return false;
      } finally {
        await rm(temporary, { force: true });
      }
    });
  }

  getCell(key: string, { signal }: CallOptions = {}): Promise<CellValue | undefined> {
    return this.folder.read({ signal }, async () =>
      readCell(await this.#refreshedPath(key)).catch((error: unknown) => this.#explain(error)),
    );
  }

  replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    { signal }: CallOptions = {},
  ): Promise<string | undefined> {
    return this.folder.write({ signal }, async ({ checkWanted, allowFor }) => {
      allowFor(bytes.length);
      if (version !== undefined) {
        const path = this.#path(key);
        await this.folder.caches.refresh(key);
        return advanceCell(path, bytes, version, checkWanted);
      }
      const temporary = await this.#temporaryPath(key, signal);
      try {
        const firstVersion = await prepareCell(temporary, bytes);
        const isOwn = async (path: string): Promise<boolean> => (await readdir(path)).includes(`value.${firstVersion}`);
        await this.#move(temporary, key, { by: rename, isOwn, checkWanted });
        return firstVersion;
      } catch (error) {
        await removeEntry(temporary);
        if (errorCode(error) === 'ENOTEMPTY' || errorCode(error) === 'EEXIST') return undefined;
        // Another writer may have replaced our value before we could recognise it.
        if (errorCode(error) === 'write-aborted' && (await readCell(await this.#refreshedPath(key)))) return undefined;
        throw error;
      }
    });
  }

  stage(key: string, bytes: Buffer, { signal }: CallOptions = {}): Promise<StagedWrite> {
    return this.folder.write({ signal }, async ({ allowFor }) => {
      allowFor(bytes.length);
      const temporary = await this.#temporaryPath(key, signal);
      await writeNewFile(temporary, bytes);
      const startedMs = (await ignoring(['ENOENT'], stat(temporary)))?.mtimeMs ?? 0;
      return { key, token: temporary.slice(this.#staging.length + 1), startedMs };
    });
  }

  completeStaged({ key, token }: StagedWrite, { signal }: CallOptions = {}): Promise<boolean> {
    return this.folder.write({ signal }, async ({ checkWanted }) => {
      const temporary = join(this.#staging, token);
      const identity = await ignoring(['ENOENT'], identityOf(temporary));
      const isOwn = async (path: string): Promise<boolean> => (await identityOf(path)) === identity;
      try {
        await this.#move(temporary, key, { by: rename, isOwn, checkWanted });
        return true;
      } catch (error) {
        if (errorCode(error) === 'write-aborted') return false;
        throw error;
      }
    });
  }

  abortStaged({ token }: StagedWrite, { signal }: CallOptions = {}): Promise<void> {
    return this.folder.write({ signal }, async () => {
      await this.folder.caches.refresh(STAGING_DIRECTORY);
      await removeEntry(join(this.#staging, token));
    });
  }

  async *listStaged({ signal }: CallOptions = {}): AsyncGenerator<StagedWrite> {
    const names = await this.folder.read({ signal }, async () =>
      ignoring(['ENOENT'], readdir(await this.#refreshedPath(STAGING_DIRECTORY))),
    );
    for (const token of names?.filter((name) => !NOT_OBJECTS.test(name)) ?? []) {
      const stats = await this.folder.read({ signal }, () => ignoring(['ENOENT'], stat(join(this.#staging, token))));
      const key = Buffer.from(token.slice(token.indexOf('.') + 1), 'base64url').toString();
      if (stats) yield { key, token, startedMs: stats.mtimeMs };
    }
  }

  list(prefix: string, { signal }: CallOptions = {}): AsyncIterable<ListedObject> {
    return listFolder(this.folder, prefix, signal);
  }

  async delete(keys: readonly string[], { signal }: CallOptions = {}): Promise<void> {
    const forEach = (
      items: Iterable<string>,
      work: (item: string, checkWanted: () => void) => Promise<unknown>,
    ): Promise<void> =>
      forEachConcurrent(items, 8, (item) =>
        this.folder.write({ signal }, ({ checkWanted }) => work(item, checkWanted)),
      );
    const folders = new Set(keys.map(dirname));
    await forEach(folders, (folder) => this.folder.caches.refresh(folder));
    await forEach(keys, async (key, checkWanted) => {
      signal?.throwIfAborted();
      if (!isCellKey(key)) return ignoring(['ENOENT'], unlink(this.#path(key)));
      const discarded = await this.#temporaryPath(key, signal);
      checkWanted();
      await ignoring(['ENOENT'], rename(this.#path(key), discarded));
      // NFS keeps a value that is being read, under another name. Prune finds what is left among the staged writes.
      return ignoring(['EBUSY', 'ENOTEMPTY'], removeEntry(discarded));
    });
    const emptied = new Set(keys.filter((key) => key.split('/').length > 2).map(dirname));
    const changed = new Set<string>();
    await forEach(folders, async (folder) => {
      changed.add(emptied.has(folder) && (await removeIfEmpty(this.#path(folder))) ? dirname(folder) : folder);
    });
    await forEach(changed, (folder) => syncDirectory(join(this.location, folder)));
  }

  /** The time that the file system stamps on a new file, which on NFS is the server's. */
  nowMs({ signal }: CallOptions = {}): Promise<number> {
    return this.folder.write({ signal }, async () => {
      const probe = join(await this.#refreshedPath(STAGING_DIRECTORY), newNonce());
      // Where nothing can be written, no decision that is made with this time can do harm.
      const file = await ignoring(['ENOENT', 'EACCES', 'EROFS', 'EPERM'], open(probe, 'wx'));
      if (!file) return Date.now();
      try {
        return (await file.stat()).mtimeMs;
      } finally {
        await file.close();
        await rm(probe, { force: true });
      }
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {}

  async *#chunksOf(file: FileHandle, { range, signal }: ReadOptions): AsyncGenerator<Buffer> {
    const { offset = 0, length = Number.POSITIVE_INFINITY } = range ?? {};
    try {
      for (let done = 0; done < length; ) {
        signal?.throwIfAborted();
        const wanted = Math.min(STREAM_CHUNK_BYTES, length - done);
        const chunk = await this.folder.read({ signal }, () => readRange(file, offset + done, wanted));
        if (chunk.length === 0) return;
        done += chunk.length;
        yield chunk;
      }
    } finally {
      await this.folder.close({ signal }, file);
    }
  }

  #path(key: string): string {
    if (key.split('/').some((name) => name === '' || name === '..')) throw new Error(`Bad key ${JSON.stringify(key)}.`);
    return join(this.location, key);
  }

  async #refreshedPath(key: string): Promise<string> {
    const path = this.#path(key);
    await this.folder.caches.refresh(dirname(key));
    return path;
  }

  async #open(key: string): Promise<FileHandle | undefined> {
    const path = await this.#refreshedPath(key);
    return ignoring(['ENOENT'], open(path, 'r')).catch((error: unknown) => this.#explain(error));
  }

  #explain(error: unknown): never {
    if (errorCode(error) !== 'ENOTDIR') throw error;
    throw badInput('not-a-repository', `${this.location} is not a repository folder.`, 'Check the path.', error);
  }

  async #temporaryPath(key: string, signal?: AbortSignal): Promise<string> {
    signal?.throwIfAborted();
    const firstMade = await makeDurableDirectory(this.#staging);
    // It will hold guests' memory and sandboxes' tokens. A folder that was made beforehand keeps its mode.
    if (firstMade !== undefined && firstMade !== this.#staging)
      await ignoring(['EPERM', 'ENOTSUP'], chmod(this.location, 0o700));
    return join(this.#staging, `${newNonce()}.${Buffer.from(key).toString('base64url').slice(0, MAX_KEY_IN_TOKEN)}`);
  }

  async #move(temporary: string, key: string, { by, isOwn, checkWanted, isDurable = true }: Move): Promise<void> {
    const path = this.#path(key);
    for (let attempt = 1; ; attempt++) {
      checkWanted();
      try {
        await by(temporary, path);
        break;
      } catch (error) {
        await Promise.all([STAGING_DIRECTORY, dirname(key)].map((folder) => this.folder.caches.refresh(folder)));
        const isGone = errorCode(error) === 'ENOENT' && !(await ignoring(['ENOENT'], stat(temporary)));
        if ((isGone || errorCode(error) === 'EEXIST') && (await ignoring(['ENOENT'], isOwn(path)))) break;
        if (isGone) {
          throw unavailable('write-aborted', `Prune took the write of ${key} for abandoned.`, 'Run the command again.');
        }
        if (errorCode(error) !== 'ENOENT' || attempt === MOVE_ATTEMPTS) throw error;
        // The folder is new, or a delete has just removed it for being empty.
        this.#syncedTops.delete(topOf(key));
        await ignoring(['ENOENT'], mkdir(dirname(path), { recursive: true }));
      }
    }
    if (!isDurable) return;
    const top = topOf(key);
    await syncParents(join(this.location, this.#syncedTops.has(top) ? top : ''), path);
    this.#syncedTops.add(top);
  }
}

/** Empty for a key that lies in no folder. */
function topOf(key: string): string {
  return key.slice(0, Math.max(0, key.indexOf('/')));
}

/** Stays the same when a file is renamed or linked. An inode's number alone may be used again. */
async function identityOf(path: string): Promise<string> {
  const { ino, size, mtimeNs } = await stat(path, { bigint: true });
  return `${ino} ${size} ${mtimeNs}`;
}

async function removeIfEmpty(path: string): Promise<boolean> {
  const staysCodes = ['ENOTEMPTY', 'EEXIST', 'ENOENT', 'EBUSY', 'EACCES', 'EPERM'];
  return (
    (await ignoring(
      staysCodes,
      rmdir(path).then(() => true),
    )) ?? false
  );
}

async function readRange(file: FileHandle, offset: number, length: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafeSlow(length);
  let filled = 0;
  while (filled < length) {
    const { bytesRead } = await file.read(bytes, filled, length - filled, offset + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return bytes.subarray(0, filled);
}
