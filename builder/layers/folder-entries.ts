import { type BigIntStats, closeSync, constants, lstatSync, openSync, readdirSync, readlinkSync } from 'node:fs';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { type ByteRange, badInput, dataRanges } from '../../core/index.js';
import { type Attributes, type ByteString, type Entry, type EntryBody, quoteName } from '../../formats/index.js';
import { checkLimit, LIMITS } from '../limits.js';
import { readRange } from './file-chunks.js';
import { readHostXattrs } from './host-xattrs.js';

const ENTRIES_BETWEEN_YIELDS = 64;
const NANOSECONDS = 1_000_000_000n;

export interface FolderOptions {
  /** Asked for each path below the top. A directory that is not kept is still searched, if `search` says so. */
  filter?: (path: ByteString, stats: BigIntStats) => 'keep' | 'search' | 'skip';
  signal?: AbortSignal | undefined;
}

const hostPath = (path: ByteString): Buffer => Buffer.from(path, 'latin1');

/** A file, or a folder and all under it, in order of name. The top's path is empty. No link is followed. */
export async function* folderEntries(top: ByteString, { filter, signal }: FolderOptions = {}): AsyncGenerator<Entry> {
  const firstNames = new Map<string, ByteString>();
  const pending: ByteString[] = [''];
  /** Searched directories, which are given only when something in them is kept. */
  let heldBack: Entry[] = [];
  for (let count = 1, path = pending.pop(); path !== undefined; count++, path = pending.pop()) {
    if (count % ENTRIES_BETWEEN_YIELDS === 0) await yieldToEventLoop(undefined, { signal });
    checkLimit(LIMITS, 'entries', count);
    const location = path === '' ? top : `${top}/${path}`;
    const stats = lstatSync(hostPath(location), { bigint: true });
    const verdict = path === '' || !filter ? 'keep' : filter(path, stats);
    if (verdict === 'skip' || stats.isSocket()) continue;
    const attributes = attributesOf(location, stats);
    heldBack = heldBack.filter((parent) => path.startsWith(`${parent.path}/`));
    if (stats.isDirectory()) {
      const names = readdirSync(hostPath(location), 'latin1').sort().reverse();
      for (const name of names) pending.push(path === '' ? name : `${path}/${name}`);
      if (verdict === 'search') heldBack.push({ path, attributes, type: 'directory' });
    }
    if (verdict === 'search') continue;
    yield* heldBack.splice(0);

    const key = `${stats.dev}:${stats.ino}`;
    const firstName = firstNames.get(key);
    if (stats.nlink > 1n && !stats.isDirectory() && firstName === undefined) firstNames.set(key, path);
    const body: EntryBody =
      firstName === undefined ? bodyOf(location, stats) : { type: 'hard-link', target: firstName };
    yield { path, attributes, ...body };
  }
}

function attributesOf(location: ByteString, stats: BigIntStats): Attributes {
  const nanoseconds = ((stats.mtimeNs % NANOSECONDS) + NANOSECONDS) % NANOSECONDS;
  return {
    mode: Number(stats.mode) & 0o7777,
    uid: Number(stats.uid),
    gid: Number(stats.gid),
    mtimeSeconds: Number((stats.mtimeNs - nanoseconds) / NANOSECONDS),
    mtimeNanoseconds: Number(nanoseconds),
    xattrs: readHostXattrs(location),
  };
}

function bodyOf(location: ByteString, stats: BigIntStats): EntryBody {
  if (stats.isDirectory()) return { type: 'directory' };
  if (stats.isSymbolicLink()) return { type: 'symlink', target: readlinkSync(hostPath(location), 'latin1') };
  if (stats.isFIFO()) return { type: 'fifo' };
  if (!stats.isFile()) {
    return { type: stats.isBlockDevice() ? 'block-device' : 'character-device', ...deviceNumbers(stats.rdev) };
  }
  const size = Number(stats.size);
  let ranges: ByteRange[] = size > 0 ? [{ offset: 0, length: size }] : [];
  if (stats.blocks * 512n < stats.size) {
    using file = openFile(location);
    ranges = [...dataRanges(file.fd, size)];
  }
  return { type: 'file', size, ranges, content: () => readContent(location, ranges) };
}

function deviceNumbers(device: bigint): { major: number; minor: number } {
  if (process.platform === 'darwin')
    return { major: Number((device >> 24n) & 0xffn), minor: Number(device & 0xffffffn) };
  return { major: Number((device >> 8n) & 0xfffn), minor: Number((device & 0xffn) | ((device >> 12n) & 0xfff00n)) };
}

function openFile(location: ByteString): { fd: number } & Disposable {
  const fd = openSync(hostPath(location), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  return { fd, [Symbol.dispose]: () => closeSync(fd) };
}

async function* readContent(location: ByteString, ranges: readonly ByteRange[]): AsyncGenerator<Buffer> {
  using file = openFile(location);
  for (const range of ranges) {
    let left = range.length;
    for await (const chunk of readRange(file.fd, range)) {
      left -= chunk.length;
      yield chunk;
    }
    if (left > 0) {
      const message = `${quoteName(location)} shrank while it was being read.`;
      throw badInput('source-changed', message, 'Build again when nothing writes to the folder.');
    }
  }
}
