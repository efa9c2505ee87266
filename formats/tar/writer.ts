import { badInput } from '../../core/index.js';
import { type Attributes, type ByteString, type Entry, quoteName } from './entry.js';
import { denseContent } from './file-content.js';
import { CHECKSUM_BYTES, CHECKSUM_OFFSET, TAR_BLOCK_BYTES } from './header.js';
import { encodePaxRecords, type PaxRecords, XATTR_PREFIX } from './pax.js';

const NAME_BYTES = 100;
const TYPE_FLAGS: Record<Entry['type'], string> = {
  file: '0',
  'hard-link': '1',
  symlink: '2',
  'character-device': '3',
  'block-device': '4',
  directory: '5',
  fifo: '6',
};
/** The offset and the digits of each number. One that does not fit goes into a PAX record of the same name. */
const NUMBER_FIELDS = {
  mode: [100, 7],
  uid: [108, 7],
  gid: [116, 7],
  size: [124, 11],
  mtime: [136, 11],
  major: [329, 7],
  minor: [337, 7],
} as const;

type Numbers = Partial<Record<keyof typeof NUMBER_FIELDS, number>>;

export const TAR_END: Buffer = Buffer.alloc(2 * TAR_BLOCK_BYTES);

const paddingAfter = (length: number): Buffer =>
  TAR_END.subarray(0, (TAR_BLOCK_BYTES - (length % TAR_BLOCK_BYTES)) % TAR_BLOCK_BYTES);

/** Adds to `records` whatever the header has no room for. */
function encodeHeader(
  typeFlag: string,
  path: ByteString,
  target: ByteString,
  numbers: Numbers,
  records: PaxRecords,
): Buffer {
  const header = Buffer.alloc(TAR_BLOCK_BYTES);
  header.write(path, 0, NAME_BYTES, 'latin1');
  header.write(target, 157, NAME_BYTES, 'latin1');
  if (path.length > NAME_BYTES) records.set('path', path);
  if (target.length > NAME_BYTES) records.set('linkpath', target);
  const values = new Map(Object.entries(numbers));
  for (const [field, [offset, digits]] of Object.entries(NUMBER_FIELDS)) {
    const value = values.get(field) ?? 0;
    const fits = value >= 0 && value < 8 ** digits;
    if (!fits && !records.has(field)) records.set(field, String(value));
    header.write((fits ? value : 0).toString(8).padStart(digits, '0'), offset, 'latin1');
  }
  header.write(typeFlag, 156, 'latin1');
  header.write('ustar\u000000', 257, 'latin1');
  header.fill(' ', CHECKSUM_OFFSET, CHECKSUM_OFFSET + CHECKSUM_BYTES);
  let checksum = 0;
  for (let at = 0; at < TAR_BLOCK_BYTES; at++) checksum += header[at] ?? 0;
  header.write(`${checksum.toString(8).padStart(6, '0')}\0`, CHECKSUM_OFFSET, 'latin1');
  return header;
}

function formatTime({ mtimeSeconds: seconds, mtimeNanoseconds }: Attributes): string {
  // A damaged inode can hold more than a second of them.
  const nanoseconds = Math.min(mtimeNanoseconds, 1e9 - 1);
  const [whole, fraction] = seconds < 0 ? [`-${-seconds - 1}`, 1e9 - nanoseconds] : [seconds, nanoseconds];
  return `${whole}.${String(fraction).padStart(9, '0')}`;
}

function encodeHeaders(entry: Entry): Buffer {
  const { attributes, type } = entry;
  const records: PaxRecords = new Map(attributes.mtimeNanoseconds > 0 ? [['mtime', formatTime(attributes)]] : []);
  for (const [name, value] of attributes.xattrs ?? []) {
    if (/[=\0]/.test(name)) {
      const message = `${quoteName(entry.path)} has the attribute ${quoteName(name)}, whose name no archive can hold.`;
      throw badInput('unsupported-entry', message, 'Remove the attribute.');
    }
    records.set(XATTR_PREFIX + name, value);
  }
  const { mode, uid, gid, mtimeSeconds: mtime } = attributes;
  const own = type === 'file' ? { size: entry.size } : 'major' in entry && { major: entry.major, minor: entry.minor };
  const path = type === 'directory' ? `${entry.path}/` : entry.path;
  const target = 'target' in entry ? entry.target : '';
  const header = encodeHeader(TYPE_FLAGS[type], path, target, { mode, uid, gid, mtime, ...own }, records);
  if (records.size === 0) return header;
  const extension = encodePaxRecords(records);
  const extensionHeader = encodeHeader('x', 'PaxHeader', '', { size: extension.length }, new Map());
  return Buffer.concat([extensionHeader, extension, paddingAfter(extension.length), header]);
}

/** One member of a PAX archive. Holes are written as zeros, since not every image tool reads sparse members. */
export async function* encodeTarEntry(entry: Entry): AsyncGenerator<Buffer> {
  yield encodeHeaders(entry);
  if (entry.type !== 'file') return;
  yield* denseContent(entry);
  yield paddingAfter(entry.size);
}

export async function* encodeTar(entries: AsyncIterable<Entry> | Iterable<Entry>): AsyncGenerator<Buffer> {
  for await (const entry of entries) yield* encodeTarEntry(entry);
  yield TAR_END;
}
