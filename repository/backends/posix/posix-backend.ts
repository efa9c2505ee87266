import { chmod, type FileHandle, link, mkdir, open, readdir, rename, rm, rmdir, stat, unlink } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { badInput, errorCode, forEachConcurrent, ignoring, newNonce, unavailable } from '../../../core/index.js';
import type { Backend, CallOptions, CellValue, ListedObject, ReadOptions, StagedWrite } from '../backend.js';
import { advanceCell, prepareCell, readCell } from './cells.js';
import { makeDurableDirectory, syncDirectory, syncParents, writeNewFile } from './durable.js';
import { isCellKey, listFolder, STAGING_DIRECTORY } from './listing.js';
import { readChunks, readRange } from './reads.js';

const PLACE_ATTEMPTS = 8;
const STALE_READ_ATTEMPTS = 4;
const MAX_KEY_IN_TOKEN = 200;

/** `posix_fs`: a folder, local or shared. It relies on atomic `rename` and `link`, and on no lock. */
export class PosixBackend implements Backend {
  readonly location: string;
  readonly #staging: string;

  constructor(folder: string) {
    this.location = resolve(folder);
    this.#staging = join(this.location, STAGING_DIRECTORY);
  }

  async get(key: string, { range, signal }: ReadOptions = {}): Promise<Buffer | undefined> {
    for (let attempt = 1; ; attempt++) {
      signal?.throwIfAborted();
      const file = await this.#open(key);
      try {
        return file && (await (range ? readRange(file, range.offset, range.length) : file.readFile()));
      } catch (error) {
        if (errorCode(error) === 'EIO') {
          throw unavailable(
            'io-error',
            `The disk could not read ${this.#path(key)}.`,
            'Check the disk or the file server.',
            error,
          );
        }
        // On NFS an open file does not outlive its replacement by another machine, as when a pack is compacted.
        if (errorCode(error) !== 'ESTALE' || attempt === STALE_READ_ATTEMPTS) throw error;
      } finally {
        await file?.close();
      }
    }
  }

  async stream(key: string, { range, signal }: ReadOptions = {}): Promise<AsyncIterable<Buffer> | undefined> {
    const file = await this.#open(key);
    return file && readChunks(file, range?.offset ?? 0, range?.length ?? Number.POSITIVE_INFINITY, signal);
  }

  async put(key: string, bytes: Buffer, options: CallOptions & { expendable?: boolean } = {}): Promise<void> {
    const isDurable = !options.expendable;
    const temporary = await this.#temporaryPath(key, options);
    await writeNewFile(temporary, bytes, isDurable);
    try {
      await this.#place(temporary, key, rename, isDurable);
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
  }

  async create(key: string, bytes: Buffer, options: CallOptions = {}): Promise<boolean> {
    const temporary = await this.#temporaryPath(key, options);
    await writeNewFile(temporary, bytes);
    try {
      await this.#place(temporary, key, link);
      return true;
    } catch (error) {
      if (errorCode(error) !== 'EEXIST') throw error;
      // NFS reports EEXIST for a link that it had to send twice.
      return (await stat(temporary)).nlink > 1;
    } finally {
      await rm(temporary, { force: true });
    }
  }

  getCell(key: string): Promise<CellValue | undefined> {
    return readCell(this.#path(key)).catch((error: unknown) => this.#explain(error));
  }

  async replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    options: CallOptions = {},
  ): Promise<string | undefined> {
    if (version !== undefined) return advanceCell(this.#path(key), bytes, version);
    const temporary = await this.#temporaryPath(key, options);
    try {
      const firstVersion = await prepareCell(temporary, bytes);
      await this.#place(temporary, key, rename);
      return firstVersion;
    } catch (error) {
      await rm(temporary, { force: true, recursive: true });
      if (errorCode(error) === 'ENOTEMPTY' || errorCode(error) === 'EEXIST') return undefined;
      throw error;
    }
  }

  async stage(key: string, bytes: Buffer, options: CallOptions = {}): Promise<StagedWrite> {
    const temporary = await this.#temporaryPath(key, options);
    await writeNewFile(temporary, bytes);
    const startedMs = (await ignoring(['ENOENT'], stat(temporary)))?.mtimeMs ?? 0;
    return { key, token: temporary.slice(this.#staging.length + 1), startedMs };
  }

  async completeStaged({ key, token }: StagedWrite): Promise<boolean> {
    try {
      await this.#place(join(this.#staging, token), key, rename);
      return true;
    } catch (error) {
      if (errorCode(error) === 'write-aborted') return false;
      throw error;
    }
  }

  async abortStaged({ token }: StagedWrite): Promise<void> {
    await rm(join(this.#staging, token), { force: true, recursive: true });
  }

  async *listStaged(): AsyncGenerator<StagedWrite> {
    for (const token of (await ignoring(['ENOENT'], readdir(this.#staging))) ?? []) {
      const stats = await ignoring(['ENOENT'], stat(join(this.#staging, token)));
      const key = Buffer.from(token.slice(token.indexOf('.') + 1), 'base64url').toString();
      if (stats) yield { key, token, startedMs: stats.mtimeMs };
    }
  }

  list(prefix: string, { signal }: CallOptions = {}): AsyncIterable<ListedObject> {
    return listFolder(this.location, prefix, signal);
  }

  async delete(keys: readonly string[], options: CallOptions = {}): Promise<void> {
    await forEachConcurrent(keys, 8, async (key) => {
      options.signal?.throwIfAborted();
      if (!isCellKey(key)) return ignoring(['ENOENT'], unlink(this.#path(key)));
      const discarded = await this.#temporaryPath(key, options);
      await ignoring(['ENOENT'], rename(this.#path(key), discarded));
      return rm(discarded, { force: true, recursive: true });
    });
    const emptied = new Set(keys.filter((key) => key.split('/').length > 2).map(dirname));
    const changed = new Set<string>();
    await forEachConcurrent(new Set(keys.map(dirname)), 8, async (folder) => {
      const isRemoved =
        emptied.has(folder) &&
        (await rmdir(this.#path(folder)).then(
          () => true,
          () => false,
        ));
      changed.add(isRemoved ? dirname(folder) : folder);
    });
    await forEachConcurrent(changed, 8, (folder) => syncDirectory(join(this.location, folder)));
  }

  /** The time that the file system stamps on a new file, which on NFS is the server's. */
  async nowMs(): Promise<number> {
    const probe = join(this.#staging, newNonce());
    // Where nothing can be written, no decision that is made with this time can do harm.
    const file = await ignoring(['ENOENT', 'EACCES', 'EROFS', 'EPERM'], open(probe, 'wx'));
    if (!file) return Date.now();
    try {
      return (await file.stat()).mtimeMs;
    } finally {
      await file.close();
      await rm(probe, { force: true });
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {}

  #path(key: string): string {
    if (key.split('/').some((name) => name === '' || name === '..')) throw new Error(`Bad key ${JSON.stringify(key)}.`);
    return join(this.location, key);
  }

  #open(key: string): Promise<FileHandle | undefined> {
    return ignoring(['ENOENT'], open(this.#path(key), 'r')).catch((error: unknown) => this.#explain(error));
  }

  #explain(error: unknown): never {
    if (errorCode(error) !== 'ENOTDIR') throw error;
    throw badInput('not-a-repository', `${this.location} is not a repository folder.`, 'Check the path.', error);
  }

  async #temporaryPath(key: string, { signal }: CallOptions): Promise<string> {
    signal?.throwIfAborted();
    const firstMade = await makeDurableDirectory(this.#staging);
    // It will hold guests' memory and sandboxes' tokens. A folder that was made beforehand keeps its mode.
    if (firstMade !== undefined && firstMade !== this.#staging)
      await ignoring(['EPERM', 'ENOTSUP'], chmod(this.location, 0o700));
    return join(this.#staging, `${newNonce()}.${Buffer.from(key).toString('base64url').slice(0, MAX_KEY_IN_TOKEN)}`);
  }

  async #place(temporary: string, key: string, move: typeof rename, isDurable = true): Promise<void> {
    const path = this.#path(key);
    for (let attempt = 1; ; attempt++) {
      try {
        await move(temporary, path);
        break;
      } catch (error) {
        if (errorCode(error) !== 'ENOENT' || attempt === PLACE_ATTEMPTS) throw error;
        if (!(await ignoring(['ENOENT'], stat(temporary)))) {
          throw unavailable('write-aborted', `Prune took the write of ${key} for abandoned.`, 'Run the command again.');
        }
        // The folder is new, or a delete has just removed it for being empty.
        await ignoring(['ENOENT'], mkdir(dirname(path), { recursive: true }));
      }
    }
    if (isDurable) await syncParents(this.location, path);
  }
}
