// A cell is a log whose last entry is its value, and it is replaced by an append at the length that was read.
// A full log takes no more values. The next goes into a new log, a continuation, and the condition is then the append
// of a pointer to the first log. That is never rewritten: a length that came back would let a stalled writer in.
import { LRUCache } from 'lru-cache';
import { logFailure, MiB, newNonce } from '../../../../core/index.js';
import type { CellValue, ReplaceOptions, StagedWrite } from '../../backend.js';
import type { Bucket } from '../bucket.js';
import { REMEMBERED_VERSIONS, versionOf } from '../conditional-writes.js';
import { listObjects } from '../listing.js';
import { garbledReply } from '../refusals.js';
import type { Sdk } from '../sdk.js';
import { appendOnce, tryAppend } from './appends.js';
import { encodeEntry } from './log-entry.js';
import { CONTINUATIONS, continuationKey, type Position, readLogEnd, readLoggedCell } from './log-reads.js';

/** Part of the format: writers that disagreed on it would not contend for the same append. */
const FULL_LOG_BYTES = MiB;

interface ReadCell extends CellValue {
  position: Position;
  /** Its bytes are then empty. */
  isDamaged: boolean;
  isAppendable: boolean;
}

export class CellLogs {
  /** Of the versions that were read or written here. */
  readonly #positions = new LRUCache<string, Position>(REMEMBERED_VERSIONS);

  constructor(private readonly bucket: Bucket) {}

  /** A damaged cell has a version too, so that it is mended by an append, and need not be deleted and made again. */
  async read(key: string, signal?: AbortSignal): Promise<ReadCell | undefined> {
    const cell = await readLoggedCell(this.bucket, key, signal);
    if (!cell) return undefined;
    const { value, position, isAppendable } = cell;
    const version = value ? versionOf(value) : `damaged-${position.firstLogLength}-${position.length}`;
    this.#positions.set(`${key} ${version}`, position);
    return { bytes: value ?? Buffer.alloc(0), version, isDamaged: !value, isAppendable, position };
  }

  async replace(
    key: string,
    value: Buffer,
    version: string | undefined,
    options: ReplaceOptions,
  ): Promise<string | undefined> {
    const from = await this.#positionOf(key, version, options);
    if (!from) return undefined;
    const { signal } = options;
    const to = await (from.length < FULL_LOG_BYTES
      ? this.#append(key, value, from, signal)
      : this.#continue(key, value, from, signal));
    this.#positions.delete(`${key} ${version}`);
    if (!to) return undefined;
    const newVersion = versionOf(value);
    this.#positions.set(`${key} ${newVersion}`, to);
    return newVersion;
  }

  /** Continuations that no pointer names or ever will, which a crash or the deletion of a cell has left. */
  async *listUnused(sdk: Sdk, signal?: AbortSignal): AsyncIterable<StagedWrite> {
    for await (const { key: log, modifiedMs } of listObjects(sdk, CONTINUATIONS, signal)) {
      const [, key, pointerPosition] = /^(.+)\/(\d+)-\w+$/.exec(log.slice(CONTINUATIONS.length)) ?? [];
      if (key === undefined) continue;
      const first = await readLogEnd(this.bucket, key, signal);
      if (first) {
        const mayBeNamedYet = first.length === Number(pointerPosition);
        const isNamed = first.entry?.kind === 'pointer' && continuationKey(key, first.entry.content) === log;
        if (mayBeNamedYet || isNamed || !first.entry) continue;
      }
      yield { key: log, token: log, startedMs: modifiedMs };
    }
  }

  /** Undefined if the cell is known not to be at that version. */
  async #positionOf(
    key: string,
    version: string | undefined,
    { signal, stillExists }: ReplaceOptions,
  ): Promise<Position | undefined> {
    if (version === undefined) return { firstLogLength: 0, log: key, length: 0 };
    // A cell that was deleted and made again may have the same length.
    const known = stillExists ? this.#positions.get(`${key} ${version}`) : undefined;
    if (known) return known;
    const current = await this.read(key, signal);
    return current?.version === version ? current.position : undefined;
  }

  async #append(key: string, content: Buffer, from: Position, signal?: AbortSignal): Promise<Position | undefined> {
    const { log } = from;
    const body = encodeEntry({ kind: 'value', content }, from.length);
    if (!(await appendOnce(this.bucket, { key: log, position: from.length, body, signal }))) return undefined;
    const length = from.length + body.length;
    return { firstLogLength: log === key ? length : from.firstLogLength, log, length };
  }

  async #continue(key: string, content: Buffer, from: Position, signal?: AbortSignal): Promise<Position | undefined> {
    const { bucket } = this;
    const position = from.firstLogLength;
    const entry = encodeEntry({ kind: 'value', content }, 0);
    // Each attempt takes a new name, so that none that arrives late can bring a deleted log back.
    const pointer = await bucket.retrier.run(async () => {
      const name = Buffer.from(`${position}-${newNonce(bucket.world)}`);
      const refusal = await tryAppend(bucket, { key: continuationKey(key, name), position: 0, body: entry, signal });
      if (refusal) throw garbledReply(bucket.address, `${refusal.code} for a new object`);
      return name;
    }, signal);
    const log = continuationKey(key, pointer);
    const body = encodeEntry({ kind: 'pointer', content: pointer }, position);
    if (!(await appendOnce(bucket, { key, position, body, signal }))) return undefined;
    if (from.log !== key) await bucket.delete(from.log, signal).catch(logFailure('A full log is left', 'debug'));
    return { firstLogLength: position + body.length, log, length: entry.length };
  }
}
