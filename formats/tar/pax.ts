import { type Attributes, type ByteString, damagedArchive } from './entry.js';

export type PaxRecords = Map<ByteString, ByteString>;

export const XATTR_PREFIX = 'SCHILY.xattr.';

export function encodePaxRecords(records: PaxRecords): Buffer {
  const lines = [...records].map(([key, value]) => {
    const rest = ` ${key}=${value}\n`;
    // The length counts its own digits, which can make it one digit longer.
    const digits = String(rest.length + String(rest.length).length).length;
    return `${rest.length + digits}${rest}`;
  });
  return Buffer.from(lines.join(''), 'latin1');
}

export function parsePaxRecords(bytes: Buffer): PaxRecords {
  const records: PaxRecords = new Map();
  const sparseNumbers: string[] = [];
  for (let at = 0; at < bytes.length && bytes[at] !== 0; ) {
    const space = bytes.indexOf(' ', at);
    const end = at + parseDecimal(bytes.toString('latin1', at, Math.max(at, space)));
    const equals = bytes.indexOf('=', space);
    if (equals <= space + 1 || equals >= end || bytes[end - 1] !== 0x0a) {
      throw damagedArchive('damaged: a PAX record is malformed');
    }
    const key = bytes.toString('latin1', space + 1, equals);
    const value = bytes.toString('latin1', equals + 1, end - 1);
    // Sparse format 0.0 repeats these two keys. Joined, they are format 0.1's map.
    if (key === 'GNU.sparse.offset' || key === 'GNU.sparse.numbytes') sparseNumbers.push(value);
    else records.set(key, value);
    at = end;
  }
  if (sparseNumbers.length > 0) records.set('GNU.sparse.map', sparseNumbers.join(','));
  return records;
}

export function parseDecimal(text: string): number {
  const value = /^\d+$/.test(text) ? Number(text) : Number.NaN;
  if (!Number.isSafeInteger(value)) throw damagedArchive('damaged: a PAX record holds a bad number');
  return value;
}

function parseTime(text: string): Pick<Attributes, 'mtimeSeconds' | 'mtimeNanoseconds'> {
  const [, sign, whole = '', fraction = ''] = /^(-?)(\d+)(?:\.(\d*))?$/.exec(text) ?? [];
  const seconds = parseDecimal(whole);
  const nanoseconds = Number(fraction.slice(0, 9).padEnd(9, '0'));
  if (sign === '') return { mtimeSeconds: seconds, mtimeNanoseconds: nanoseconds };
  return nanoseconds === 0
    ? { mtimeSeconds: -seconds, mtimeNanoseconds: 0 }
    : { mtimeSeconds: -seconds - 1, mtimeNanoseconds: 1e9 - nanoseconds };
}

/** The attributes that the records set. An empty value sets nothing, except that of an extended attribute. */
export function paxAttributes(records: PaxRecords): Partial<Attributes> {
  const attributes: Partial<Attributes> = {};
  const xattrs = new Map<ByteString, ByteString>();
  for (const [key, value] of records) {
    if (key.startsWith(XATTR_PREFIX)) xattrs.set(key.slice(XATTR_PREFIX.length), value);
    else if (value === '') continue;
    else if (key === 'uid' || key === 'gid') attributes[key] = parseDecimal(value);
    else if (key === 'mtime') Object.assign(attributes, parseTime(value));
  }
  if (xattrs.size > 0) attributes.xattrs = xattrs;
  return attributes;
}
