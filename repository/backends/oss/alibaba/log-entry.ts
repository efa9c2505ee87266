// An entry of a cell's log, which is read from its end: zeros, the content, its length, a header and a hash.
import { blake3, DIGEST_BYTES } from '../../../../core/index.js';
import { checkVersion } from '../../../../formats/index.js';

const FORMAT = { noun: "entry of a cell's log", version: 1 };
const MAGICS = { value: 'SYLV', pointer: 'SYLP' } as const;
/** The content's length, and the header. */
const FIELD_BYTES = 12;
const TRAILER_BYTES = FIELD_BYTES + DIGEST_BYTES;
/** The zeros make a log's length, modulo this, the size of its value. So a listing tells tombstones without a read. */
const LENGTH_MODULUS = 1024;
const SIZE_NOT_TOLD = LENGTH_MODULUS - 1;

export interface LogEntry {
  /** A pointer holds the name of the log in which the cell continues. */
  kind: keyof typeof MAGICS;
  content: Buffer;
}

/** The bytes to append to a log of `position` bytes. */
export function encodeEntry({ kind, content }: LogEntry, position: number): Buffer {
  const fields = Buffer.alloc(FIELD_BYTES);
  fields.writeUInt32LE(content.length);
  fields.write(MAGICS[kind], 4, 'latin1');
  fields.writeUInt16LE(FORMAT.version, 8);
  const hashed = Buffer.concat([content, fields]);
  const told = kind === 'value' ? Math.min(content.length, SIZE_NOT_TOLD) : SIZE_NOT_TOLD;
  const untold = (position + content.length + TRAILER_BYTES) % LENGTH_MODULUS;
  return Buffer.concat([Buffer.alloc((told - untold + LENGTH_MODULUS) % LENGTH_MODULUS), hashed, blake3(hashed)]);
}

/** Undefined when only a read can tell. */
export function valueSizeOf(logBytes: number): number | undefined {
  const told = logBytes % LENGTH_MODULUS;
  return told === SIZE_NOT_TOLD ? undefined : told;
}

function trailerOf(end: Buffer): { kind: LogEntry['kind']; entryBytes: number; version: number } | undefined {
  if (end.length < TRAILER_BYTES) return undefined;
  const trailer = end.subarray(-TRAILER_BYTES);
  const kind = (['value', 'pointer'] as const).find((kind) => MAGICS[kind] === trailer.toString('latin1', 4, 8));
  return kind && { kind, entryBytes: trailer.readUInt32LE() + TRAILER_BYTES, version: trailer.readUInt16LE(8) };
}

/** How much of a log's end its last entry claims to need, or 0 if that is no entry. */
export function lastEntryBytes(end: Buffer): number {
  return trailerOf(end)?.entryBytes ?? 0;
}

/** Undefined unless these bytes end with a whole, undamaged entry. */
export function decodeLastEntry(end: Buffer): LogEntry | undefined {
  const trailer = trailerOf(end);
  if (!trailer || trailer.entryBytes > end.length) return undefined;
  const hashed = end.subarray(-trailer.entryBytes, -DIGEST_BYTES);
  if (!blake3(hashed).equals(end.subarray(-DIGEST_BYTES))) return undefined;
  checkVersion(FORMAT, trailer.version);
  return { kind: trailer.kind, content: hashed.subarray(0, -FIELD_BYTES) };
}
