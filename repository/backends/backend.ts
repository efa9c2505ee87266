import { type ByteRange, GiB } from '../../core/index.js';
import { malformed } from '../../formats/index.js';

/** For `get`, before it holds any of the bytes. snapyard stores nothing that is nearly so large. */
export function checkReadSize(bytes: number): void {
  if (bytes >= 2 * GiB) throw malformed('object', 'has 2 GiB or more');
}

export function isCellKey(key: string): boolean {
  return key.endsWith('.cell');
}

export interface CallOptions {
  signal?: AbortSignal;
}

export interface ReadOptions extends CallOptions {
  /** Cut short at the object's end; a range that starts there or later gives no bytes. */
  range?: ByteRange;
}

export interface ReplaceOptions extends CallOptions {
  /** The caller knows that the cell cannot have been deleted since it saw that version, which saves S3 a request. */
  stillExists?: boolean;
}

export interface ListedObject {
  key: string;
  size: number;
  /** By the store's clock. */
  modifiedMs: number;
  /** Of a cell, where the store lists one. While it equals the `stamp` of a value that was read, the cell holds that value. */
  stamp?: string | undefined;
}

/** What a cell held, and the token that `replaceCell` needs to change it. */
export interface CellValue {
  bytes: Buffer;
  version: string;
  /** What a listing shows for this value, and for no other. */
  stamp?: string | undefined;
}

/** A write that has begun and is not yet visible: a temporary file, or an unfinished multipart upload. */
export interface StagedWrite {
  key: string;
  token: string;
  startedMs: number;
}

/**
 * A plain byte store. Keys are `/`-separated. An *object* is written whole and atomically. A *cell*,
 * whose key ends in `.cell`, changes only by conditional writes, and is never given the same bytes
 * twice. Every write is durable when it returns. A store that cannot be reached throws a
 * SnapyardError of kind `unavailable`; one that refuses our credentials has the code `access-denied`.
 */
export interface Backend extends AsyncDisposable {
  /** The folder or `s3://` address, for messages. */
  readonly location: string;

  /** Undefined when there is no such object. */
  get(key: string, options?: ReadOptions): Promise<Buffer | undefined>;
  /** As `get`, with the bytes given as they arrive. Iterate it to the end or break out of it. */
  stream(key: string, options?: ReadOptions): Promise<AsyncIterable<Buffer> | undefined>;
  /** `expendable` marks a hint that a crash may lose or tear, which saves a folder its fsync. */
  put(key: string, bytes: Buffer, options?: CallOptions & { expendable?: boolean }): Promise<void>;
  /** Writes only if the key is unused. False when another value is there. */
  create(key: string, bytes: Buffer, options?: CallOptions): Promise<boolean>;

  getCell(key: string, options?: CallOptions): Promise<CellValue | undefined>;
  /** Writes only if the cell is at `version`, or is absent for undefined. Gives the new version, or undefined if it lost. */
  replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    options?: ReplaceOptions,
  ): Promise<string | undefined>;

  /** Uploads a replacement for an object without making it visible. */
  stage(key: string, bytes: Buffer, options?: CallOptions): Promise<StagedWrite>;
  /** Makes a staged write visible. False when it was aborted first. */
  completeStaged(staged: StagedWrite, options?: CallOptions): Promise<boolean>;
  /** Once this returns, the write is either visible already or never will be. */
  abortStaged(staged: StagedWrite, options?: CallOptions): Promise<void>;
  /** Every unfinished write, those left by a crashed `put` included. */
  listStaged(options?: CallOptions): AsyncIterable<StagedWrite>;

  /** Objects and cells whose key starts with `prefix`, in no set order. It sees all that exist throughout the call. */
  list(prefix: string, options?: CallOptions): AsyncIterable<ListedObject>;
  /** Removes objects or cells. Keys that are absent are no error. */
  delete(keys: readonly string[], options?: CallOptions): Promise<void>;
  /** The store's own clock. It may lag by the second that S3 rounds to. */
  nowMs(options?: CallOptions): Promise<number>;
}
