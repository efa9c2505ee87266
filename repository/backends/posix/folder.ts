import { errorCode, errorMessage, SnapyardError, toSnapyardError, unavailable } from '../../../core/index.js';
import type { CallOptions } from '../backend.js';
import { callFolder, type FolderCall, type FolderWork } from './bounded-calls.js';
import { NfsCaches } from './nfs-caches.js';

/** What a failing disk, or a network file system that is mounted `soft` or has lost its server, answers. */
const IO_CODES = ['EIO', 'ESTALE', 'ETIMEDOUT', 'ENOTCONN', 'EHOSTDOWN'];

/** The only way to a repository's folder. Each call has a bound, and its failure a name. */
export class Folder {
  readonly caches: NfsCaches;

  constructor(readonly path: string) {
    this.caches = new NfsCaches(path);
  }

  read<T>({ signal }: CallOptions, work: FolderWork<T>): Promise<T> {
    return this.#call({ folder: this.path, signal }, work);
  }

  write<T>({ signal }: CallOptions, work: FolderWork<T>): Promise<T> {
    return this.#call({ folder: this.path, isWrite: true, signal }, work);
  }

  /** Opens a file or a directory for several calls. Pass it to `close` afterwards. */
  open<T extends { close(): Promise<void> }>(
    { signal }: CallOptions,
    open: () => Promise<T | undefined>,
  ): Promise<T | undefined> {
    return this.read({ signal }, async ({ checkWanted }) => {
      const opened = await open();
      try {
        checkWanted();
        return opened;
      } catch (error) {
        await opened?.close();
        throw error;
      }
    });
  }

  close({ signal }: CallOptions, opened: { close(): Promise<void> }): Promise<void> {
    return this.#call({ folder: this.path, mustRun: true, signal }, () => opened.close());
  }

  /** Those that pass by themselves become `unavailable`, which a running guest waits out. */
  explain(error: unknown): unknown {
    if (error instanceof SnapyardError) return error;
    const code = errorCode(error) ?? '';
    if (IO_CODES.includes(code)) {
      const message = `The disk under ${this.path} has failed (${errorMessage(error)}).`;
      return unavailable('io-error', message, 'Check the disk or the file server.', error);
    }
    const named = toSnapyardError(error);
    if (named.code !== 'disk-full') return named.kind === 'unavailable' ? named : error;
    const message = `No space is left on the disk of the repository ${this.path} (${code}).`;
    return unavailable('disk-full', message, 'Run snapyard prune, or add space.', error);
  }

  #call<T>(call: FolderCall, work: FolderWork<T>): Promise<T> {
    return callFolder(call, work).catch((error: unknown) => {
      throw this.explain(error);
    });
  }
}
