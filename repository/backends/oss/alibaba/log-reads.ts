import { KiB } from '../../../../core/index.js';
import { type Bucket, PRIVATE_FOLDER } from '../bucket.js';
import { fetchObject } from '../reads.js';
import { decodeLastEntry, type LogEntry, lastEntryBytes } from './log-entry.js';

export const CONTINUATIONS = `${PRIVATE_FOLDER}cells/`;
/** Nearly every value fits, and is then read in one request. */
const FIRST_READ_BYTES = 16 * KiB;
/** Bytes can be spoiled on the way. */
const READ_ATTEMPTS = 3;

interface LogEnd {
  length: number;
  modifiedMs: number;
  isAppendable: boolean;
  /** Undefined if it is damaged. */
  entry: LogEntry | undefined;
}

/** Where a cell's next entry goes. */
export interface Position {
  /** Of the log at the cell's own key. */
  firstLogLength: number;
  /** The key of the log that has the value: the cell's own, or that of a continuation. */
  log: string;
  /** Of that log, or infinite if it is missing. */
  length: number;
}

interface LoggedCell extends Pick<LogEnd, 'modifiedMs' | 'isAppendable'> {
  /** Undefined if it is damaged. */
  value: Buffer | undefined;
  position: Position;
}

export function continuationKey(key: string, pointer: Buffer): string {
  return `${CONTINUATIONS}${key}/${pointer}`;
}

export async function readLogEnd(bucket: Bucket, key: string, signal?: AbortSignal): Promise<LogEnd | undefined> {
  for (let attempt = 1; ; attempt++) {
    const end = await fetchObject(bucket, key, { range: { length: FIRST_READ_BYTES }, signal });
    if (!end) return undefined;
    let { bytes } = end;
    const wanted = lastEntryBytes(bytes);
    if (wanted > bytes.length && wanted <= end.size) {
      const whole = await fetchObject(bucket, key, { range: { offset: end.size - wanted, length: wanted }, signal });
      if (!whole) return undefined;
      ({ bytes } = whole);
    }
    const entry = decodeLastEntry(bytes);
    const isAppendable = end.headers['x-oss-object-type'] === 'Appendable';
    if (entry || attempt === READ_ATTEMPTS) {
      return { length: end.size, modifiedMs: Date.parse(end.headers['last-modified'] ?? ''), isAppendable, entry };
    }
  }
}

export async function readLoggedCell(
  bucket: Bucket,
  key: string,
  signal?: AbortSignal,
): Promise<LoggedCell | undefined> {
  for (let missing: string | undefined; ; ) {
    const first = await readLogEnd(bucket, key, signal);
    if (!first) return undefined;
    const log = first.entry?.kind === 'pointer' ? continuationKey(key, first.entry.content) : key;
    const last = log === key ? first : await readLogEnd(bucket, log, signal);
    // A continuation is deleted only after the pointer has moved on. So one that is named again is lost.
    if (last || log === missing) {
      return {
        value: last?.entry?.kind === 'value' ? last.entry.content : undefined,
        position: { firstLogLength: first.length, log, length: last?.length ?? Number.POSITIVE_INFINITY },
        modifiedMs: (last ?? first).modifiedMs,
        isAppendable: first.isAppendable,
      };
    }
    missing = log;
  }
}
