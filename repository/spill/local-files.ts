import { closeSync, existsSync, openSync, readSync, renameSync, rmSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { type ByteRange, errorCode, MiB, makeFolderSync, newNonce } from '../../core/index.js';

export interface LocalFile extends Disposable {
  /** Cut short at the file's end. */
  read(range: ByteRange): Buffer;
  write(bytes: Buffer, offset: number): void;
}

/** Where upkeep puts what it does not hold in memory. */
export interface LocalFiles {
  /** How much of one list is held before it is spilled. */
  readonly heldBytes: number;
  /** A file with no name, so that a killed process leaves nothing. */
  createScratch(): LocalFile;
  /** Undefined when nothing is kept under that name. */
  openKept(name: string): LocalFile | undefined;
  /** Replaces a file that later runs find. A crash may lose or tear it. */
  keep(name: string, pieces: Iterable<Buffer>): void;
}

/** Takes no space on any disk, and remembers nothing. */
export const NO_LOCAL_FILES: LocalFiles = {
  heldBytes: Number.POSITIVE_INFINITY,
  createScratch(): never {
    throw new Error('A list that is held whole was spilled.');
  },
  openKept: () => undefined,
  keep: () => {},
};

/** The folder is made when it is first written to. */
export function localFolder(folder: string, heldBytes = 2 * MiB): LocalFiles {
  const create = (name: string): number => {
    makeFolderSync(folder, 0o700);
    return openSync(join(folder, name), 'wx+', 0o600);
  };
  return {
    heldBytes,
    createScratch(): LocalFile {
      const name = `snapyard-${newNonce()}`;
      const file = fileOf(create(name));
      rmSync(join(folder, name));
      return file;
    },
    openKept: (name) => (existsSync(join(folder, name)) ? fileOf(openSync(join(folder, name), 'r')) : undefined),
    keep(name, pieces): void {
      // One name for all runs, so that killed ones leave one file between them.
      const draft = `${name}.new`;
      rmSync(join(folder, draft), { force: true });
      try {
        using file = fileOf(create(draft));
        let size = 0;
        for (const piece of pieces) {
          file.write(piece, size);
          size += piece.length;
        }
        renameSync(join(folder, draft), join(folder, name));
      } catch (error) {
        // Another run has taken the draft's name, and keeps its own.
        if (['EEXIST', 'ENOENT'].includes(errorCode(error) ?? '')) return;
        rmSync(join(folder, draft), { force: true });
        throw error;
      }
    },
  };
}

function fileOf(descriptor: number): LocalFile {
  return {
    read({ offset, length }): Buffer {
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(descriptor, bytes, 0, length, offset));
    },
    write(bytes, offset): void {
      for (let done = 0; done < bytes.length; )
        done += writeSync(descriptor, bytes, done, bytes.length - done, offset + done);
    },
    [Symbol.dispose]: () => closeSync(descriptor),
  };
}
