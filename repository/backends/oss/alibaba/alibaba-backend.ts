import { mapConcurrent } from '../../../../core/index.js';
import { malformed } from '../../../../formats/index.js';
import {
  type CallOptions,
  type CellValue,
  isCellKey,
  type ListedObject,
  type ReplaceOptions,
  type StagedWrite,
} from '../../backend.js';
import type { Bucket } from '../bucket.js';
import { OssBackend, type OssOptions, type OssSettings } from '../oss-backend.js';
import { createObject } from './appends.js';
import { CellLogs } from './cell-logs.js';
import { Layout } from './layout.js';
import { valueSizeOf } from './log-entry.js';
import { CONTINUATIONS, readLoggedCell } from './log-reads.js';
import { nativeBucket } from './native-bucket.js';

const CELLS_READ_TOGETHER = 32;

/** A bucket on Alibaba OSS, which takes no `If-Match` or `If-None-Match` on a write. Appends stand in for both. */
export class AlibabaBackend extends OssBackend {
  readonly #native: Bucket;
  readonly #layout: Layout;
  readonly #logs: CellLogs;

  constructor(location: string, settings: OssSettings, options?: OssOptions) {
    super(location, settings, options);
    this.#native = nativeBucket(this.bucket);
    this.#layout = new Layout(this.sdk, this.#native, settings.singleWriter ?? false);
    this.#logs = new CellLogs(this.#native);
  }

  override async create(key: string, bytes: Buffer, options: CallOptions = {}): Promise<boolean> {
    if (!(await this.#layout.writesLogs(options.signal))) return super.create(key, bytes, options);
    return createObject(this.#native, key, bytes, options.signal);
  }

  /** A log is known by its last entry, which spares a cold reader the request for the layout. */
  override async getCell(key: string, options: CallOptions = {}): Promise<CellValue | undefined> {
    if (this.#layout.isKnownPlain) return super.getCell(key, options);
    const cell = await this.#logs.read(key, options.signal);
    if (cell?.isDamaged) {
      if (!(await this.#layout.hasLogs(options.signal))) return super.getCell(key, options);
      if (!cell.isAppendable) throw malformed('cell', 'is no log');
    }
    return cell && { bytes: cell.bytes, version: cell.version };
  }

  override async replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    options: ReplaceOptions = {},
  ): Promise<string | undefined> {
    if (!(await this.#layout.writesLogs(options.signal))) return super.replaceCell(key, bytes, version, options);
    return this.#logs.replace(key, bytes, version, options);
  }

  override abortStaged(staged: StagedWrite, options: CallOptions = {}): Promise<void> {
    if (staged.token.startsWith(CONTINUATIONS)) return this.bucket.delete(staged.token, options.signal);
    return super.abortStaged(staged, options);
  }

  override async *listStaged(options: CallOptions = {}): AsyncIterable<StagedWrite> {
    yield* super.listStaged(options);
    yield* this.#logs.listUnused(this.sdk, options.signal);
  }

  /** A cell is listed with the size and the time of its value, and not of its log. */
  override async *list(prefix: string, options: CallOptions = {}): AsyncIterable<ListedObject> {
    const unread: string[] = [];
    for await (const object of super.list(prefix, options)) {
      const isLog = isCellKey(object.key) && (await this.#layout.hasLogs(options.signal));
      const size = isLog ? valueSizeOf(object.size) : object.size;
      // A log's ETag does not follow its value, which may go on in another object.
      if (size !== undefined) yield { ...object, size, stamp: isLog ? undefined : object.stamp };
      else if (unread.push(object.key) === CELLS_READ_TOGETHER) yield* await this.#describe(unread.splice(0), options);
    }
    yield* await this.#describe(unread, options);
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    this.#native.transport.close();
    await super[Symbol.asyncDispose]();
  }

  async #describe(keys: readonly string[], { signal }: CallOptions): Promise<ListedObject[]> {
    const objects = await mapConcurrent(keys, CELLS_READ_TOGETHER, async (key) => {
      const cell = await readLoggedCell(this.#native, key, signal);
      return cell && { key, size: cell.value?.length ?? 0, modifiedMs: cell.modifiedMs };
    });
    return objects.filter((object) => object !== undefined);
  }
}
