import { asBuffer, badInput, formatSize, joinChunks, KiB, MiB, TaskGroup, unavailable } from '../../core/index.js';
import type { Connection } from './connection.js';
import { brokenProtocol, GuestError } from './errors.js';
import { type DirectoryEntry, type FileStatus, readEntry, readStatus } from './file-status.js';
import { MAX_HANDLES, OPEN_MODES, type RequestName } from './protocol.js';
import type { Field, FieldReader } from './wire.js';

const CHUNK_BYTES = 256 * KiB;
/** Most files end within the first read, which is small so that the guest touches little memory for them. */
const FIRST_READ_BYTES = 32 * KiB;
const CHUNKS_IN_FLIGHT = 4;
/** For writes whose requests are all sent at once, so that nothing can come between them. */
const SHARED_HANDLE = 0;

/** A Buffer for a name that is not UTF-8. Relative paths start at the root. */
export type GuestPath = string | Buffer;

export interface WriteOptions {
  /** For a new file, exactly: no umask applies. The default is 0644. */
  mode?: number;
  /** Makes missing parents, with mode 0755. */
  parents?: boolean;
  /** Puts a new file in place of any file or link at the path, where the default writes through them. */
  replace?: boolean;
}

/** Keeps a request's failure for whoever awaits it later, if anyone does. */
function inBackground<T>(request: Promise<T>): Promise<T> {
  request.catch(() => {});
  return request;
}

/** The file calls that need an open handle. */
export class FileContents {
  readonly #freeHandles = Array.from({ length: MAX_HANDLES - 1 }, (_, index) => SHARED_HANDLE + 1 + index);

  /** A reader does not wait for its handle to be closed, but the connection is not idle before. */
  protected lastClose: Promise<unknown> = Promise.resolve();

  constructor(protected readonly connection: Connection) {}

  protected get hasOpenHandles(): boolean {
    return this.#freeHandles.length < MAX_HANDLES - 1;
  }

  protected call(name: RequestName, fields: Field[], verb: string, path: GuestPath): Promise<FieldReader> {
    return this.connection.call({ name, fields, action: `${verb} ${JSON.stringify(path.toString())}` });
  }

  #takeHandle(): number {
    const handle = this.#freeHandles.pop();
    if (handle !== undefined) return handle;
    throw unavailable('too-many-handles', 'Too many guest files are open at once.', 'Finish reading some first.');
  }

  #close(handle: number, path: GuestPath): Promise<unknown> {
    if (handle !== SHARED_HANDLE) this.#freeHandles.push(handle);
    const closed = this.call('close', [handle], 'close', path);
    this.lastClose = closed.catch(() => {});
    return closed;
  }

  /** The directory's entries in no order, without following links among them. */
  async *list(path: GuestPath): AsyncGenerator<DirectoryEntry, void> {
    const handle = this.#takeHandle();
    const readMore = (): Promise<FieldReader> => inBackground(this.call('readDirectory', [handle], 'list', path));
    try {
      const opened = this.call('open', [handle, OPEN_MODES.directory, 0, false, path], 'list', path);
      const batches = [readMore(), readMore()];
      await opened;
      for (let batch = await batches.shift(); batch && !batch.isAtEnd; batch = await batches.shift()) {
        batches.push(readMore());
        yield* batch.list(readEntry);
      }
    } finally {
      this.#close(handle, path);
    }
  }

  /** The file's bytes. `onOpen` gets its status first, and may give an offset to start from. */
  async *read(path: GuestPath, onOpen?: (status: FileStatus) => number): AsyncGenerator<Buffer, void> {
    const handle = this.#takeHandle();
    const readMore = (wanted: number): { wanted: number; reply: Promise<FieldReader> } => ({
      wanted,
      reply: inBackground(this.call('read', [handle, wanted], 'read', path)),
    });
    try {
      const opened = this.call('open', [handle, OPEN_MODES.read, 0, false, path], 'read', path);
      const reads = [readMore(FIRST_READ_BYTES)];
      const status = readStatus(await opened);
      if (status.type === 'directory') throw new GuestError('EISDIR', 'it is a directory', 'call', `read "${path}"`);
      const offset = onOpen?.(status) ?? 0;
      if (offset > 0) {
        await this.call('seek', [handle, BigInt(offset)], 'read', path);
        reads[0] = readMore(CHUNK_BYTES);
      }
      for (let read = reads.shift(); read; read = reads.shift()) {
        const chunk = (await read.reply).rest();
        if (chunk.length > read.wanted) throw brokenProtocol('a read gave more than was asked for');
        const isLast = chunk.length < read.wanted;
        while (!isLast && reads.length < CHUNKS_IN_FLIGHT) reads.push(readMore(CHUNK_BYTES));
        if (chunk.length > 0) yield chunk;
        if (isLast) return;
      }
    } finally {
      this.#close(handle, path);
    }
  }

  readFile(path: GuestPath, maxBytes: number = 64 * MiB): Promise<Buffer> {
    return joinChunks(this.read(path), (size) => {
      if (size <= maxBytes) return;
      throw badInput('file-too-large', `${path} in the guest is over ${formatSize(maxBytes)}.`, 'Read it as a stream.');
    });
  }

  /** With a Buffer every request is sent at once, so later calls on the path need not wait for this one. */
  async write(path: GuestPath, content: Buffer | AsyncIterable<Uint8Array>, options: WriteOptions = {}): Promise<void> {
    const how = options.replace ? OPEN_MODES.replace : OPEN_MODES.truncate;
    const handle = Buffer.isBuffer(content) ? SHARED_HANDLE : this.#takeHandle();
    const opened = this.call(
      'open',
      [handle, how, options.mode ?? 0o644, options.parents ?? false, path],
      'write',
      path,
    );
    const writeChunk = (bytes: Buffer): Promise<unknown> => this.call('write', [handle, { bytes }], 'write', path);
    if (Buffer.isBuffer(content)) {
      await Promise.all([opened, ...split(content).map(writeChunk), this.#close(handle, path)]);
      return;
    }
    let closed: Promise<unknown>;
    try {
      await opened;
      const writes = new TaskGroup(CHUNKS_IN_FLIGHT);
      for await (const piece of content) {
        for (const chunk of split(asBuffer(piece))) await writes.start(() => writeChunk(chunk));
      }
      await writes.finish();
    } finally {
      closed = this.#close(handle, path);
    }
    await closed;
  }
}

function split(bytes: Buffer): Buffer[] {
  const length = Math.ceil(bytes.length / CHUNK_BYTES);
  return Array.from({ length }, (_, index) => bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES));
}
