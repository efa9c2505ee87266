import { badInput, MiB, realWorld, type Settings, type World } from '../../../core/index.js';
import type {
  Backend,
  CallOptions,
  CellValue,
  ListedObject,
  ReadOptions,
  ReplaceOptions,
  StagedWrite,
} from '../backend.js';
import { parseBucketAddress, type S3Settings } from './address.js';
import { decodeLastEntry } from './alibaba/log-entry.js';
import { Bucket, isMissingKey, PRIVATE_FOLDER } from './bucket.js';
import { ConditionalWrites, versionOf } from './conditional-writes.js';
import { type CredentialSource, defaultCredentials } from './credentials.js';
import { deleteObjects } from './deletion.js';
import { listObjects } from './listing.js';
import { fetchObject, streamObject } from './reads.js';
import { garbledReply } from './refusals.js';
import { Sdk } from './sdk.js';
import { Staging } from './staging.js';

/** Multipart costs five more requests, and packs are sent side by side anyway. */
const MAX_SINGLE_PUT_BYTES = 64 * MiB;

const FOLDER_CELL = /^(refs|sandboxes)\/.*\.cell\/(head|value)\./;

export type OssSettings = S3Settings & Pick<Settings, 's3Profile' | 'stateDir' | 'singleWriter'>;

export interface OssOptions {
  world?: World;
  credentials?: CredentialSource;
}

/** A prefix of an S3 bucket. Making one sends no request. */
export class OssBackend implements Backend {
  readonly location: string;
  protected readonly bucket: Bucket;
  protected readonly sdk: Sdk;
  readonly #conditional: ConditionalWrites;
  readonly #staging: Staging;

  constructor(location: string, settings: OssSettings, { world = realWorld, credentials }: OssOptions = {}) {
    const address = parseBucketAddress(location, settings);
    this.location = address.location;
    this.bucket = new Bucket(address, credentials ?? defaultCredentials(address.region, settings.s3Profile), world);
    this.sdk = new Sdk(this.bucket);
    this.#conditional = new ConditionalWrites(this.bucket, settings);
    this.#staging = new Staging(this.sdk);
  }

  async get(key: string, options: ReadOptions = {}): Promise<Buffer | undefined> {
    return (await fetchObject(this.bucket, key, options))?.bytes;
  }

  stream(key: string, options: ReadOptions = {}): Promise<AsyncIterable<Buffer> | undefined> {
    return streamObject(this.bucket, key, options);
  }

  put(key: string, bytes: Buffer, { signal }: CallOptions = {}): Promise<void> {
    return (bytes.length > MAX_SINGLE_PUT_BYTES ? this.#staging : this.bucket).put(key, bytes, signal);
  }

  create(key: string, bytes: Buffer, { signal }: CallOptions = {}): Promise<boolean> {
    return this.#conditional.write(key, bytes, undefined, { signal });
  }

  async getCell(key: string, { signal }: CallOptions = {}): Promise<CellValue | undefined> {
    const cell = await this.#conditional.read(key, signal);
    // It would pass for a damaged cell, which repair writes over.
    if (cell && decodeLastEntry(cell.bytes)) {
      const message = `${this.location} was written for Alibaba OSS (${key}).`;
      const hint = 'There, set --s3-provider alibaba. Only snapyard copy --all takes it to another kind of store.';
      throw badInput('oss-layout', message, hint);
    }
    return cell;
  }

  async replaceCell(
    key: string,
    bytes: Buffer,
    version: string | undefined,
    options: ReplaceOptions = {},
  ): Promise<string | undefined> {
    return (await this.#conditional.write(key, bytes, version, options)) ? versionOf(bytes) : undefined;
  }

  stage(key: string, bytes: Buffer, { signal }: CallOptions = {}): Promise<StagedWrite> {
    return this.#staging.stage(key, bytes, signal);
  }

  completeStaged(staged: StagedWrite, { signal }: CallOptions = {}): Promise<boolean> {
    return this.#staging.complete(staged, signal);
  }

  abortStaged(staged: StagedWrite, { signal }: CallOptions = {}): Promise<void> {
    return this.#staging.abort(staged, signal);
  }

  listStaged({ signal }: CallOptions = {}): AsyncIterable<StagedWrite> {
    return this.#staging.list(signal);
  }

  async *list(prefix: string, { signal }: CallOptions = {}): AsyncIterable<ListedObject> {
    for await (const object of listObjects(this.sdk, prefix, signal)) {
      // Such names would go unseen, and prune would take all that they hold.
      if (FOLDER_CELL.test(object.key)) {
        const message = `${this.location} holds the files of a folder repository (${object.key}).`;
        throw badInput('folder-layout', message, 'Fill an empty prefix from the folder with snapyard copy --all.');
      }
      // Web consoles make an empty object for each folder.
      const isFolder = object.key === '' || object.key.endsWith('/');
      if (!isFolder && !object.key.startsWith(PRIVATE_FOLDER)) yield object;
    }
  }

  delete(keys: readonly string[], { signal }: CallOptions = {}): Promise<void> {
    return deleteObjects(this.sdk, keys, signal);
  }

  /** Every reply carries the time, so it asks for a key that never exists. */
  nowMs({ signal }: CallOptions = {}): Promise<number> {
    const request = { method: 'GET', key: `${PRIVATE_FOLDER}clock`, expects: isMissingKey, signal } as const;
    return this.bucket.retrier.run(async () => {
      const { reply, refusal } = await this.bucket.send(request);
      reply?.destroy();
      const nowMs = Date.parse((reply ?? refusal).headers.date ?? '');
      if (Number.isNaN(nowMs)) throw garbledReply(this.bucket.address, 'a reply without a date');
      return nowMs;
    }, signal);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.bucket.transport.close();
  }
}
