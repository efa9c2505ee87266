import { dirname } from 'node:path';
import { type Dice, running } from '../scheduler.js';

export interface Inode {
  ino: number;
  /** Undefined for a folder. A write replaces the buffer. */
  bytes?: Buffer;
  syncedBytes?: Buffer;
}

const EMPTY = Buffer.alloc(0);

/** It has no stack, which would take longer to make than the call. */
function systemError(code: string, path: string) {
  return Object.assign(Object.create(Error.prototype), { code, message: `${code}: ${path}` });
}

/**
 * A node's file system, with the calls of `node:fs`. As on ext4, names reach the disk in order, and at the latest when
 * a folder is synced. A file's bytes are safe once it is synced, or has been renamed over another.
 */
export class LocalDisk {
  readonly inodes = new Map<string, Inode>([
    ['/', { ino: 0 }],
    ['/dev/null', { ino: 0, bytes: EMPTY, syncedBytes: EMPTY }],
  ]);
  readonly openFiles = new Map<number, { path: string; inode: Inode }>();
  boots = 0;
  /** Each change of names since the last sync, as what the paths held before it. */
  #unsynced: Array<Array<[string, Inode | undefined]>> = [];
  #counter = 0;

  readonly promises = {
    mkdir: (path: string) => this.#later(() => this.mkdirSync(path)),
    chmod: async () => {},
    mkdtemp: (prefix: string) => {
      const path = `${prefix}${++this.#counter}`;
      return this.promises.mkdir(path).then(() => path);
    },
    readdir: (path: string) => this.#later(() => this.readdirSync(path)),
    readFile: (path: string, encoding?: BufferEncoding) => this.#later(() => this.readFileSync(path, encoding)),
    writeFile: (path: string, content: Buffer | string) => this.#later(() => this.writeFileSync(path, content)),
    rename: (from: string, to: string) => this.#later(() => this.renameSync(from, to)),
    rm: (path: string, options?: { force?: boolean }) => this.#later(() => this.rmSync(path, options)),
    unlink: async (path: string) => this.rmSync(path),
    stat: (path: string) => this.#later(() => this.statSync(path)),
    open: (path: string, flags: string) => this.#later(() => this.#handle(this.openSync(path, flags))),
  };

  constructor(private readonly dice: Dice) {}

  losePower() {
    for (const change of this.#unsynced.splice(this.dice.below(this.#unsynced.length + 1)).reverse()) {
      for (const [path, inode] of change) this.#assign(path, inode);
    }
    for (const inode of this.inodes.values()) {
      if (inode.bytes !== inode.syncedBytes && this.dice.chance(0.5)) inode.bytes = inode.syncedBytes;
      inode.syncedBytes = inode.bytes;
    }
    this.#unsynced = [];
    this.boots++;
  }

  existsSync(path: string) {
    return this.inodes.has(path);
  }

  statSync(path: string, { throwIfNoEntry = true } = {}) {
    return throwIfNoEntry || this.inodes.has(path) ? statsOf(this.#find(path)) : undefined;
  }

  /** It never fills. */
  statfsSync() {
    return { blocks: 2 ** 30, bavail: 2 ** 30, bsize: 4096 };
  }

  /** Only the reserve is given a length, and nobody reads that. */
  ftruncateSync() {}

  mkdirSync(path: string) {
    this.#create(path);
  }

  readdirSync(path: string) {
    this.#find(path);
    return this.#below(path).flatMap((inner) =>
      inner.includes('/', path.length + 1) ? [] : inner.slice(path.length + 1),
    );
  }

  readFileSync(path: string, encoding?: BufferEncoding) {
    const bytes = path.endsWith('/boot_id') ? Buffer.from(`boot-${this.boots}`) : this.#find(path).bytes!;
    return encoding ? bytes.toString(encoding) : bytes;
  }

  writeFileSync(path: string, content: Buffer | string) {
    (this.inodes.get(path) ?? this.#create(path, EMPTY)).bytes = Buffer.from(content);
  }

  linkSync(from: string, to: string) {
    this.#find(dirname(to));
    this.#change([[to, this.#find(from)]]);
  }

  renameSync(from: string, to: string) {
    const inode = this.#find(from);
    if (this.inodes.has(to)) inode.syncedBytes = inode.bytes;
    this.#change([
      [from, undefined],
      [to, inode],
    ]);
  }

  rmSync(path: string, { force = false } = {}) {
    if (force && !this.inodes.has(path)) return;
    if (!this.#find(path).bytes)
      for (const inner of this.#below(path).sort().reverse()) this.#change([[inner, undefined]]);
    this.#change([[path, undefined]]);
  }

  /** It is found for as long as its descriptor is open. */
  createMemoryFile(name: string) {
    const [fd, path] = [++this.#counter, `/fd/${this.#counter}`];
    this.openFiles.set(fd, { path: `/${name}`, inode: { ino: fd, bytes: EMPTY } });
    return { fd, path };
  }

  openSync(path: string, flags: string) {
    const inMemory = path.startsWith('/fd/') ? this.#opened(Number(path.slice(4))) : undefined;
    const inode = inMemory ?? (flags.startsWith('w') ? this.#create(path, EMPTY) : this.#find(path));
    this.openFiles.set(++this.#counter, { path, inode });
    return this.#counter;
  }

  closeSync(fd: number) {
    this.#opened(fd);
    this.openFiles.delete(fd);
  }

  fstatSync(fd: number) {
    return statsOf(this.#opened(fd));
  }

  fsyncSync(fd: number) {
    const inode = this.#opened(fd);
    inode.syncedBytes = inode.bytes;
    if (!inode.bytes) this.#unsynced = [];
  }

  readSync(fd: number, target: Buffer, at: number, length: number, position: number) {
    return this.#opened(fd)
      .bytes!.subarray(position, position + length)
      .copy(target, at);
  }

  writeSync(fd: number, source: Buffer, at: number, length: number, position: number) {
    const inode = this.#opened(fd);
    inode.bytes = Buffer.concat([inode.bytes!], Math.max(inode.bytes!.length, position + length));
    return source.copy(inode.bytes, position, at, at + length);
  }

  // These take no time, since their turns are shared by all runs, and a process that dies would keep its own.
  read(fd: number, target: Buffer, at: number, length: number, position: number, onDone) {
    onDone(null, this.readSync(fd, target, at, length, position));
  }

  write(fd: number, source: Buffer, at: number, length: number, position: number, onDone) {
    onDone(null, this.writeSync(fd, source, at, length, position));
  }

  close(fd: number) {
    this.closeSync(fd);
  }

  #handle(fd: number) {
    const close = async () => void this.openFiles.delete(fd);
    return {
      fd,
      read: (...args: [Buffer, number, number, number]) =>
        this.#later(() => ({ bytesRead: this.readSync(fd, ...args) })),
      writeFile: (content: Buffer | string) =>
        this.#later(() => this.writeFileSync(this.openFiles.get(fd)!.path, content)),
      sync: () => this.#later(() => this.fsyncSync(fd), 20),
      close,
      [Symbol.asyncDispose]: close,
    };
  }

  #later<T>(call: () => T, limitMs = 3) {
    return running.process!.world.sleep(this.dice.below(limitMs)).then(call);
  }

  #find(path: string) {
    const inode = this.inodes.get(path);
    if (!inode) throw systemError('ENOENT', path);
    return inode;
  }

  #opened(fd: number) {
    const file = this.openFiles.get(fd);
    if (!file) throw systemError('EBADF', `descriptor ${fd}`);
    return file.inode;
  }

  #below(folder: string) {
    const prefix = `${folder}/`;
    return [...this.inodes.keys()].filter((path) => path.startsWith(prefix));
  }

  #create(path: string, bytes?: Buffer) {
    if (this.inodes.has(path)) throw systemError('EEXIST', path);
    this.#find(dirname(path));
    const inode: Inode = { ino: ++this.#counter, bytes, syncedBytes: bytes };
    this.#change([[path, inode]]);
    return inode;
  }

  #change(names: Array<[string, Inode | undefined]>) {
    this.#unsynced.push(names.map(([path]) => [path, this.inodes.get(path)]));
    for (const [path, inode] of names) this.#assign(path, inode);
  }

  #assign(path: string, inode: Inode | undefined) {
    if (inode) this.inodes.set(path, inode);
    else this.inodes.delete(path);
  }
}

function statsOf({ ino, bytes }: Inode) {
  return { dev: 1, ino, nlink: 1, blocks: 0, size: bytes?.length ?? 0, isDirectory: () => !bytes };
}
