// Whether a repository's cells are logs or plain objects. Its first write decides, for good.
import { damaged, memberOf, tryParseJson, unavailable } from '../../../../core/index.js';
import { checkVersion } from '../../../../formats/index.js';
import { CONFIG_KEY } from '../../../keys.js';
import { isCellKey } from '../../backend.js';
import { type Bucket, PRIVATE_FOLDER } from '../bucket.js';
import { listObjects } from '../listing.js';
import { fetchObject } from '../reads.js';
import { garbledReply } from '../refusals.js';
import type { Sdk } from '../sdk.js';
import { tryAppend } from './appends.js';

const MARK_KEY = `${PRIVATE_FOLDER}cell-logs`;
const MARK = { noun: 'layout of cells', version: 1 };

export class Layout {
  #hasLogs: boolean | undefined;

  constructor(
    private readonly sdk: Sdk,
    private readonly native: Bucket,
    private readonly isSingleWriter: boolean,
  ) {}

  get isKnownPlain(): boolean {
    return this.#hasLogs === false;
  }

  /** For a caller that has seen a cell or the config. The mark is stored before either, so the answer is final. */
  async hasLogs(signal?: AbortSignal): Promise<boolean> {
    this.#hasLogs ??= await this.#isMarked(signal);
    return this.#hasLogs;
  }

  /** Whether to write by appends. It decides the layout of a new repository. */
  async writesLogs(signal?: AbortSignal): Promise<boolean> {
    // A single writer has no rival that could be deciding just now.
    if (this.isSingleWriter || this.#hasLogs) return this.hasLogs(signal);
    if (!(await this.#isMarked(signal))) {
      if (!(await this.#isInUse(signal))) await this.#mark(signal);
      else if (!(await this.hasLogs(signal))) {
        throw unavailable(
          's3-no-conditional-writes',
          `${this.native.address.location} was made for a single writer, so two could lose each other's snapshots.`,
          'Pass --single-writer. For several writers, fill an empty prefix from it with snapyard copy --all.',
        );
      }
    }
    this.#hasLogs = true;
    return true;
  }

  async #isMarked(signal?: AbortSignal): Promise<boolean> {
    const mark = await fetchObject(this.sdk.bucket, MARK_KEY, { signal });
    if (!mark) return false;
    const version = memberOf(tryParseJson(mark.bytes.toString()), 'version');
    if (typeof version !== 'number') {
      const message = `${MARK_KEY} in ${this.native.address.location} cannot be read.`;
      throw damaged('oss-layout', message, `Store {"version":${MARK.version}} in it.`);
    }
    checkVersion(MARK, version);
    return true;
  }

  async #isInUse(signal?: AbortSignal): Promise<boolean> {
    for await (const { key } of listObjects(this.sdk, '', signal))
      if (key === CONFIG_KEY || isCellKey(key)) return true;
    return false;
  }

  /** Any number of writers may do this at once. */
  async #mark(signal?: AbortSignal): Promise<void> {
    const { native } = this;
    const body = Buffer.from(JSON.stringify({ version: MARK.version }));
    const probe = { key: `${PRIVATE_FOLDER}append-probe`, position: 1, body, signal };
    // A store that is not OSS fails here, before anything is stored.
    if (!(await native.retrier.run(() => tryAppend(native, probe), signal))) {
      throw garbledReply(native.address, 'a success for an append at a wrong position').failure;
    }
    await this.sdk.bucket.put(MARK_KEY, body, signal);
  }
}
