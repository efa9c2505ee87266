import {
  abortable,
  type ByteRange,
  type ErrorData,
  errorMessage,
  errorToData,
  isDiskFull,
  isKind,
  log,
  retry,
  toSnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import type { Content } from './content.js';
import type { ReadLog } from './read-log.js';

const RETRY_PAUSE_MS = 500;

/** A file as a transport sees it. A request's signal aborts when whoever made it has gone. */
export class ServedFile {
  readonly size: number;
  readonly isWritable: boolean;
  /** Notes what is read below `end`. */
  logged: { reads: ReadLog; end: number } | undefined;
  /** Why a request last failed. */
  failure: { atMs: number; error: ErrorData } | undefined;
  readonly #waiting = new Set<Promise<unknown>>();
  #writes = 0;
  #usedMs = performance.now();
  #waitedMs = 0;
  #waitingSinceMs = 0;

  constructor(
    /** Counts from 1 and is never used twice, so nothing that a transport caches can be an earlier file's. */
    readonly id: number,
    readonly name: string,
    readonly content: Content,
    private readonly files: ServedFiles,
  ) {
    this.size = content.size;
    this.isWritable = content.write !== undefined;
  }

  /** For how long nothing has asked for it or waited for it. */
  get idleMs(): number {
    return this.#waiting.size + this.#writes > 0 ? 0 : performance.now() - this.#usedMs;
  }

  /** For how long in all at least one of its reads has waited. */
  get waitedMs(): number {
    return this.#waitedMs + (this.#waiting.size > 0 ? performance.now() - this.#waitingSinceMs : 0);
  }

  read(offset: number, length: number, request: WorkOptions): Buffer | Promise<Buffer> {
    this.#usedMs = performance.now();
    if (this.logged && offset < this.logged.end) this.logged.reads.add(offset, length);
    const attempt = (): Buffer | Promise<Buffer> => {
      this.files.servedBytes += length;
      return this.content.read(offset, length, request);
    };
    const first = orRejection(attempt);
    return first instanceof Promise ? this.#complete(first, attempt, request) : first;
  }

  /** `bytes` is in use until the result settles, so an abort cuts short only its waits. */
  async write(offset: number, bytes: Buffer, request: WorkOptions): Promise<void> {
    const attempt = async (): Promise<void> => this.content.write?.(offset, bytes, request);
    this.#writes++;
    try {
      await attempt();
    } catch (error) {
      await this.#retry(Promise.reject(error), attempt, request);
    } finally {
      this.#writes--;
      this.#usedMs = performance.now();
    }
  }

  dataRanges(request: WorkOptions): Promise<ByteRange[]> {
    const attempt = async (): Promise<ByteRange[]> => this.content.dataRanges?.() ?? [{ offset: 0, length: this.size }];
    return this.#complete(attempt(), attempt, request);
  }

  /** Resolves once the reads that are waiting now have been answered. */
  async caughtUp(): Promise<void> {
    await Promise.allSettled(this.#waiting);
  }

  #complete<T>(first: Promise<T>, again: () => T | Promise<T>, request: WorkOptions): Promise<T> {
    const outcome = abortable(this.#retry(first, again, request), request.signal);
    if (this.#waiting.size === 0) this.#waitingSinceMs = performance.now();
    this.#waiting.add(outcome);
    return outcome.finally(() => {
      this.#waiting.delete(outcome);
      const waitedMs = this.#waiting.size === 0 ? performance.now() - this.#waitingSinceMs : 0;
      this.#waitedMs += waitedMs;
      this.files.waitedMs += waitedMs;
    });
  }

  #retry<T>(first: Promise<T>, again: () => T | Promise<T>, { signal }: WorkOptions): Promise<T> {
    // A request that has been given up never comes to look at it.
    first.catch(() => {});
    const attempt = async (failures: number): Promise<T> => {
      if (failures > 0 && this.files.withId(this.id) !== this) throw new Error(`${this.name} is no longer served.`);
      return failures === 0 ? first : again();
    };
    let isStalled = false;
    const onFailure = (error: unknown, failures: number): number => {
      if (this.isWritable && isDiskFull(error)) {
        if (!isStalled) this.files.countStall(1);
        isStalled = true;
        return RETRY_PAUSE_MS;
      }
      if (this.files.waitsOutOutages && isKind(toSnapyardError(error), 'unavailable')) {
        if (failures === 1) log.warn(`A guest waits for its data: ${errorMessage(error)}`);
        return RETRY_PAUSE_MS;
      }
      if (this.files.withId(this.id) === this) this.#noteFailure(error);
      throw error;
    };
    return retry(attempt, { firstPauseMs: 0, onFailure, signal }).finally(() => {
      if (isStalled) this.files.countStall(-1);
    });
  }

  #noteFailure(thrown: unknown): void {
    const error = errorToData(thrown);
    if (error.message !== this.failure?.error.message) log.warn(`A read or write failed: ${error.message}`);
    this.failure = { atMs: Date.now(), error };
  }
}

function orRejection<T>(attempt: () => T): T | Promise<never> {
  try {
    return attempt();
  } catch (error) {
    return Promise.reject(error);
  }
}

/** All the files that one process serves. */
export class ServedFiles {
  /** Bytes that were asked for, which leaves out all that the kernel's page cache answered. */
  servedBytes = 0;
  /** The sum of all files' waits. */
  waitedMs = 0;
  /** Writes that wait for space. */
  stalledWrites = 0;
  readonly #byName = new Map<string, ServedFile>();
  readonly #byId = new Map<number, ServedFile>();

  constructor(
    readonly waitsOutOutages: boolean,
    private readonly onStall: (hasStalledWrites: boolean) => void,
  ) {}

  add(name: string, id: number, content: Content): ServedFile {
    if (this.#byName.has(name)) throw new Error(`A file ${name} is served already.`);
    const file = new ServedFile(id, name, content, this);
    this.#byName.set(name, file);
    this.#byId.set(id, file);
    return file;
  }

  named(name: string): ServedFile | undefined {
    return this.#byName.get(name);
  }

  withId(id: number): ServedFile | undefined {
    return this.#byId.get(id);
  }

  /** In the order of their ids. */
  all(): ServedFile[] {
    return [...this.#byId.values()].sort((a, b) => a.id - b.id);
  }

  remove(name: string): void {
    const file = this.#byName.get(name);
    if (!file) return;
    this.#byName.delete(name);
    this.#byId.delete(file.id);
    file.content.close();
  }

  countStall(change: 1 | -1): void {
    this.stalledWrites += change;
    if (this.stalledWrites === Math.max(0, change)) this.onStall(change === 1);
  }
}
