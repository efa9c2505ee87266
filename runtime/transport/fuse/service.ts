import { setTimeout as delay } from 'node:timers/promises';
import type { CounterValues, NodeCache, NodeStorage, SnapshotReader, Touch } from '../../../cache/index.js';
import {
  type ByteRange,
  Cleanup,
  configureLog,
  type ErrorData,
  errorMessage,
  errorToData,
  isKind,
  log,
  present,
  type Settings,
} from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import { type Content, SharedContent } from '../../block/content.js';
import { Disk } from '../../block/disk.js';
import { type ForeignDisk, openForeignDisk } from '../../block/foreign-disk.js';
import { type LayerFile, stackLayers, zeros } from '../../block/layer.js';
import { LocalFile } from '../../block/local-file.js';
import { snapshotContents } from '../../block/snapshot-contents.js';
import { mountDevice, unmountDevice } from './device.js';
import { FileSystem } from './file-system.js';
import { RETRY_DELAY_MS, Session } from './session.js';

export interface MountOptions {
  directory: string;
  allowsOthers: boolean;
  /** Whether a read waits for as long as the store is away. Otherwise it fails when the backend gives up. */
  waitsOutOutages: boolean;
  readAheadBytes: number;
  logFormat?: 'text' | 'json';
}

/** Layers over another file of the mount, or over zeros. */
export interface LayeredFile {
  name: string;
  size: number;
  below?: string;
  layers: LayerFile[];
}

export interface MountStats {
  /** What the kernel asked for. */
  servedBytes: number;
  cache: CounterValues | undefined;
  lastFailure: { atMs: number; error: ErrorData } | undefined;
}

export type OpenStorage = (settings: Settings) => Promise<NodeStorage>;

/** What the owner of a mount can ask of its process. Files are known by their names on the mount. */
export class MountService {
  readonly #cleanup = new Cleanup();
  /** By the prefix of their files' names. */
  readonly #readers = new Map<string, SnapshotReader>();
  #started: { settings: Settings; options: MountOptions; files: FileSystem } | undefined;
  #session: Session | undefined;
  #cache: Promise<NodeCache> | undefined;
  #lastFailure: MountStats['lastFailure'];

  constructor(
    private readonly openStorage: OpenStorage,
    private readonly onUnmounted: () => void,
  ) {}

  start(settings: Settings, options: MountOptions): void {
    configureLog({ level: settings.logLevel ?? 'warn', format: options.logFormat ?? 'text' });
    this.#started = { settings, options, files: new FileSystem(options.readAheadBytes) };
  }

  attach(): void {
    const { options, files } = present(this.#started);
    let isMounted = true;
    const session = new Session(mountDevice(options.directory, options.allowsOthers), (asked) => files.handle(asked), {
      waitsOutOutages: options.waitsOutOutages,
      onFailure: (error) => this.#noteFailure(error),
      onUnmounted: () => {
        isMounted = false;
        this.onUnmounted();
      },
    });
    this.#session = session;
    this.#cleanup.defer(() => {
      session.close();
      if (isMounted) unmountDevice(options.directory);
    });
  }

  /** Serves each part as `prefix` and its name. Files that exist go on under their inodes, with this source. */
  async serveSnapshot(prefix: string, record: SnapshotRecord, recordsTouches = false): Promise<void> {
    const cache = await this.#openCache();
    const reader = cache.openSnapshot(record);
    if (recordsTouches) reader.startRecording();
    this.#readers.set(prefix, reader);
    for (const [part, content] of snapshotContents(cache.fetcher.repository, reader, Object.keys(record.parts))) {
      if (this.#files.find(prefix + part)) this.#shared(prefix + part).swap(content);
      else this.#add(prefix + part, content);
    }
  }

  async noteName(record: SnapshotRecord, name: string): Promise<void> {
    await (await this.#openCache()).openSnapshot(record, { name })[Symbol.asyncDispose]();
  }

  /** Starts to stream a snapshot's hot set, and gives the memory in it. */
  async loadHotSet(prefix: string): Promise<ByteRange[]> {
    return (await this.#readers.get(prefix)?.hotRanges('memory')) ?? [];
  }

  /**
   * Brings a small file onto this node, so that reading it then holds no thread of the owner's through an outage.
   * It waits for as long as the store is away and the file is served. Any other failure is left for that read to meet.
   */
  async fetch(name: string): Promise<void> {
    for (let file = this.#files.find(name); file; file = this.#files.find(name)) {
      try {
        return void (await file.read(0, file.size));
      } catch (error) {
        if (!isKind(error, 'unavailable')) return;
        await delay(RETRY_DELAY_MS);
      }
    }
  }

  /** Resolves once the reads of a file that are waiting now have been answered. */
  async awaitReads(name: string): Promise<void> {
    await this.#session?.caughtUp(this.#files.inodeOf(name));
  }

  touches(prefix: string): Touch[] {
    return present(this.#readers.get(prefix)).touches();
  }

  serveLayers(files: readonly LayeredFile[]): void {
    try {
      for (const { name, size, below, layers } of files) {
        this.#add(name, stackLayers(below === undefined ? zeros(size) : this.#shared(below).hold(), layers));
      }
    } catch (error) {
      this.remove(files.map(({ name }) => name));
      throw error;
    }
  }

  /** Gives its size. */
  async serveForeign(name: string, disk: ForeignDisk): Promise<number> {
    const content = await openForeignDisk(disk, present(this.#started).settings);
    this.#add(name, content);
    return content.size;
  }

  serveDisk(name: string, base: string, upperPath: string): void {
    this.#files.add(name, new Disk(this.#shared(base), new LocalFile(upperPath, 'r+')));
  }

  seal(disk: string, nextUpperPath: string): void {
    this.#disk(disk).seal(new LocalFile(nextUpperPath, 'r+'));
  }

  sealedLayers(disk: string): LayerFile[] {
    return this.#disk(disk).sealedLayers();
  }

  rebase(disk: string, base: string): void {
    this.#disk(disk).rebase(this.#shared(base));
  }

  remove(names: readonly string[], prefix?: string): void {
    for (const name of names) this.#files.remove(name);
    if (prefix !== undefined) this.#readers.delete(prefix);
  }

  async stats(): Promise<MountStats> {
    const cache = await this.#cache?.catch(() => undefined);
    return { servedBytes: this.#files.servedBytes, cache: cache?.counters.values, lastFailure: this.#lastFailure };
  }

  async stop(): Promise<void> {
    await this.#cleanup[Symbol.asyncDispose]();
    await (await this.#cache?.catch(() => undefined))?.[Symbol.asyncDispose]();
  }

  get #files(): FileSystem {
    return present(this.#started).files;
  }

  #openCache(): Promise<NodeCache> {
    const { settings } = present(this.#started);
    this.#cache ??= this.openStorage(settings).then((storage) => storage.cache());
    return this.#cache;
  }

  #add(name: string, content: Content): void {
    this.#files.add(name, new SharedContent(content));
  }

  #shared(name: string): SharedContent {
    const content = this.#files.find(name);
    if (content instanceof SharedContent) return content;
    throw new Error(`The mount has no read-only file ${name}.`);
  }

  #disk(name: string): Disk {
    const content = this.#files.find(name);
    if (content instanceof Disk) return content;
    throw new Error(`The mount has no disk ${name}.`);
  }

  #noteFailure(error: unknown): void {
    const data = errorToData(error);
    if (data.message !== this.#lastFailure?.error.message) log.warn(`A read or write failed: ${errorMessage(error)}`);
    this.#lastFailure = { atMs: Date.now(), error: data };
  }
}
