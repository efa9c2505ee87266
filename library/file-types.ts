import type { CallOptions } from './types.js';

export type FileType = 'file' | 'directory' | 'symlink' | 'character-device' | 'block-device' | 'fifo' | 'socket';

export interface FilesOptions extends CallOptions {
  /** Hears that the disk may lack its guest's last writes. */
  onWarning?: (message: string) => void;
}

export interface ListedFile {
  path: string;
  type: FileType;
  size: number;
  /** The twelve permission bits. */
  mode: number;
  uid: number;
  gid: number;
  modifiedAt: string;
  /** Of a symbolic link. */
  target?: string;
}

export interface FileChange {
  path: string;
  change: 'added' | 'changed' | 'removed';
  type: FileType;
  /** If it was asked for, and the content differs. */
  patch?: string;
}

/** The `files` commands. */
export interface SnapshotFiles {
  ls(ref: string, path?: string, options?: FilesOptions & { recursive?: boolean }): Promise<ListedFile[]>;
  /** The bytes of a file, fetched as they are consumed. */
  cat(ref: string, path: string, options?: FilesOptions): AsyncIterable<Uint8Array>;
  cp(ref: string, path: string, destination: string, options?: FilesOptions): Promise<void>;
  diff(refA: string, refB: string, path?: string, options?: FilesOptions & { patch?: boolean }): Promise<FileChange[]>;
}

export interface FileMethods {
  files: SnapshotFiles;
  /** As `export --oci`. The digest is that of the image's manifest. */
  exportOci(
    ref: string,
    destination: string,
    options?: FilesOptions & { base?: string },
  ): Promise<{ id: string; digest: string }>;
}
