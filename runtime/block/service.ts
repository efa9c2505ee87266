import type { CounterValues, NodeCache, NodeStorage, SnapshotReader, Touch } from '../../cache/index.js';
import {
  answerCalls,
  type ByteRange,
  configureLog,
  type ErrorData,
  errorMessage,
  log,
  present,
  type Settings,
  systemCall,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { keepReturningFreedMemory } from '../system/freed-memory.js';
import { BlockDevice } from './block-device.js';
import { SharedContent } from './content.js';
import { Disk } from './disk.js';
import { type ForeignDisk, openForeignDisk } from './foreign-disk.js';
import { type LayerFile, stackLayers, zeros } from './layer.js';
import { LocalFile } from './local-file.js';
import { ReadLog } from './read-log.js';
import { ServedFiles } from './served-files.js';
import { snapshotContents } from './snapshot-contents.js';
import { spaceClaims } from './state-space.js';

const STOP_TIMEOUT_MS = 5000;
/** `process.exit` waits for Node's threads, which a repository folder that has stalled may hold for ever. */
const exitAtOnce = systemCall<[status: number]>('void _exit(int)');

export interface BlockOptions {
  /** A failed read kills a VM, so it waits for as long as the store is away. Others fail when the backend gives up. */
  waitsOutOutages: boolean;
  /** Uppers then leave some of the state directory free, and also the space that this file lacks. */
  reservePath?: string;
  logFormat?: 'text' | 'json';
}

/** Hands files to the kernel until it is disposed of. It calls `onDetached` if somebody else ends that. */
export type Transport<Options> = (files: ServedFiles, options: Options, onDetached: () => void) => Disposable;
export type OpenStorage = (settings: Settings) => Promise<NodeStorage>;

/** Layers over another served file, or over zeros. */
export interface LayeredFile {
  name: string;
  size: number;
  below?: string;
  layers: LayerFile[];
}

/** A served file, or a local one. */
export type ModulesSource = { file: string } | { path: string };

export interface BlockStats extends Pick<ServedFiles, 'servedBytes' | 'stalledWrites' | 'waitedMs'> {
  cache: CounterValues | undefined;
}

/** What the process tells its owner unasked. */
export type BlockEvent = 'detached' | 'stalled' | 'unstalled';

function tell(event: BlockEvent): void {
  // A send fails only when the owner has gone, and this process then ends.
  process.send?.(event, undefined, undefined, () => {});
}

/** Makes this process serve files for its parent. It is one of its own because a thread that serves a file must never wait on it. */
export function serveBlocks<Options extends BlockOptions>(transport: Transport<Options>, open: OpenStorage): void {
  const service = new BlockService(transport, open);
  answerCalls(service);
  keepReturningFreedMemory();
  // The owner may need the files while it shuts down, so only its going ends this process.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
  process.stderr.on('error', () => {});
  process.once('disconnect', async () => {
    setTimeout(() => exitAtOnce(0), STOP_TIMEOUT_MS);
    await service.stop().catch((error: unknown) => log.warn(`The mount did not stop cleanly: ${errorMessage(error)}`));
    exitAtOnce(0);
  });
}

/** What a BlockClient can ask of its process. Files are known by their names. */
export class BlockService<Options extends BlockOptions = BlockOptions> {
  /** By the prefix of their files' names. */
  readonly #readers = new Map<string, SnapshotReader>();
  #started: { settings: Settings; options: Options; files: ServedFiles } | undefined;
  #claimSpace: ((bytes: number) => void) | undefined;
  #attachment: Disposable | undefined;
  #cache: Promise<NodeCache> | undefined;

  constructor(
    private readonly transport: Transport<Options>,
    private readonly openStorage: OpenStorage,
  ) {}

  start(settings: Settings, options: Options): void {
    configureLog({ level: settings.logLevel ?? 'warn', format: options.logFormat ?? 'text' });
    const files = new ServedFiles(options.waitsOutOutages, (isStalled) => tell(isStalled ? 'stalled' : 'unstalled'));
    this.#started = { settings, options, files };
    if (options.reservePath) this.#claimSpace = spaceClaims(settings, options.reservePath);
  }

  attach(): void {
    const { options, files } = present(this.#started);
    // The process stays after that, so that its owner can still ask what was read.
    this.#attachment = this.transport(files, options, () => tell('detached'));
  }

  /** Serves each part as `prefix` and its name. Files that exist go on under their ids, with this source. */
  async serveSnapshot(prefix: string, record: SnapshotRecord, recordsTouches = false): Promise<void> {
    const cache = await this.#openCache();
    const reader = cache.openSnapshot(record);
    if (recordsTouches) reader.startRecording();
    this.#readers.set(prefix, reader);
    for (const [part, content] of snapshotContents(cache.fetcher.repository, reader, Object.keys(record.parts))) {
      if (this.#files.named(prefix + part)) this.#shared(prefix + part).swap(content);
      else this.#files.add(prefix + part, new SharedContent(content));
    }
  }

  async noteName(record: SnapshotRecord, name: string): Promise<void> {
    await (await this.#openCache()).openSnapshot(record, { name })[Symbol.asyncDispose]();
  }

  /** Starts to stream a snapshot's hot set, and gives what it holds of one part. */
  async loadHotSet(prefix: string, part: string): Promise<ByteRange[]> {
    const reader = this.#readers.get(prefix);
    return reader && Object.hasOwn(reader.record.parts, part) ? reader.hotRanges(part) : [];
  }

  /** It does not wait for them. */
  loadWorkingSets(prefix: string): void {
    void this.#readers.get(prefix)?.prefetchWorkingSets();
  }

  /** From the first call on, notes what is read of the file's first `bytes`. */
  logReads(name: string, bytes: number): void {
    const file = this.#files.named(name);
    if (file) file.logged ??= { reads: new ReadLog(), end: bytes };
  }

  /** Undefined if there were too many. The log then starts afresh, for the file's other readers. */
  readsOf(name: string): ByteRange[] | undefined {
    const logged = this.#files.named(name)?.logged;
    const ranges = logged?.reads.ranges;
    if (logged && !ranges) logged.reads = new ReadLog();
    return ranges;
  }

  /**
   * Brings a small file onto this node, so that reading it then holds no thread of the owner's through an outage.
   * It waits for as long as the store is away and the file is served. Any other failure is left for that read to meet.
   */
  async fetch(name: string): Promise<void> {
    const file = this.#files.named(name);
    await Promise.allSettled([file?.read(0, file.size, {})]);
  }

  async awaitReads(name: string): Promise<void> {
    await this.#files.named(name)?.caughtUp();
  }

  idleMs(names: readonly string[]): number {
    return Math.min(...names.map((name) => this.#files.named(name)?.idleMs ?? Infinity));
  }

  waitedMs(names: readonly string[]): number {
    return names.reduce((sum, name) => sum + (this.#files.named(name)?.waitedMs ?? 0), 0);
  }

  wasWritten(name: string): boolean {
    return present(this.#files.named(name)).wasWritten;
  }

  touches(prefix: string): Touch[] {
    return present(this.#readers.get(prefix)).touches();
  }

  serveLayers(files: readonly LayeredFile[]): void {
    try {
      for (const { name, size, below, layers } of files) {
        const base = below === undefined ? zeros(size) : this.#shared(below).hold();
        this.#files.add(name, new SharedContent(stackLayers(base, layers)));
      }
    } catch (error) {
      this.remove(files.map(({ name }) => name));
      throw error;
    }
  }

  /** Gives its size. */
  async serveForeign(name: string, disk: ForeignDisk): Promise<number> {
    const content = await openForeignDisk(disk, present(this.#started).settings);
    this.#files.add(name, new SharedContent(content));
    return content.size;
  }

  /** Each of the read-only files gets an upper. This and the calls below go by the order of the disks. */
  serveDisks(name: string, bases: readonly string[], upperPaths: readonly string[], modules?: ModulesSource): void {
    const device = new BlockDevice();
    this.#files.add(name, device);
    for (const [at, base] of bases.entries())
      device.disks.push(new Disk(this.#shared(base), openUpper(upperPaths, at), this.#claimSpace));
    if (modules) this.#useModules(name, modules);
  }

  allowOverflow(device: string, bytes: number): void {
    for (const disk of this.#disks(device)) disk.allowOverflow(bytes);
  }

  seal(device: string, nextUpperPaths: readonly string[]): void {
    for (const [at, disk] of this.#disks(device).entries()) disk.seal(openUpper(nextUpperPaths, at));
  }

  sealedLayers(device: string): LayerFile[][] {
    return this.#disks(device).map((disk) => disk.sealedLayers());
  }

  rebase(device: string, bases: readonly string[], modules?: ModulesSource): void {
    for (const [at, disk] of this.#disks(device).entries()) disk.rebase(this.#shared(present(bases[at])));
    if (modules) this.#useModules(device, modules);
  }

  beginDiscard(device: string, leastBytes: number): ByteRange[] {
    return this.#disks(device)[0]?.beginDiscard(leastBytes) ?? [];
  }

  discard(device: string, free: readonly ByteRange[]): void {
    this.#disks(device)[0]?.discard(free);
  }

  remove(names: readonly string[], prefix?: string): void {
    for (const name of names) this.#files.remove(name);
    if (prefix !== undefined) this.#readers.delete(prefix);
  }

  /** Why a request for one of these files has failed since then. */
  failureOf(names: readonly string[], sinceMs = 0): ErrorData | undefined {
    return names.flatMap((name) => this.#files.named(name)?.failure ?? []).find(({ atMs }) => atMs >= sinceMs)?.error;
  }

  async stats(): Promise<BlockStats> {
    const cache = await this.#cache?.catch(() => undefined);
    const { servedBytes, stalledWrites, waitedMs } = this.#files;
    return { servedBytes, stalledWrites, waitedMs, cache: cache?.counters.values };
  }

  async stop(): Promise<void> {
    this.#attachment?.[Symbol.dispose]();
    await (await this.#cache?.catch(() => undefined))?.[Symbol.asyncDispose]();
  }

  get #files(): ServedFiles {
    return present(this.#started).files;
  }

  #openCache(): Promise<NodeCache> {
    this.#cache ??= this.openStorage(present(this.#started).settings).then((storage) => storage.cache());
    return this.#cache;
  }

  #shared(name: string): SharedContent {
    const content = this.#files.named(name)?.content;
    if (content instanceof SharedContent) return content;
    throw new Error(`No read-only file ${name} is served.`);
  }

  #device(name: string): BlockDevice {
    const content = this.#files.named(name)?.content;
    if (content instanceof BlockDevice) return content;
    throw new Error(`No block device ${name} is served.`);
  }

  #disks(name: string): Disk[] {
    return this.#device(name).disks;
  }

  #useModules(device: string, source: ModulesSource): void {
    this.#device(device).useModules('path' in source ? new LocalFile(source.path) : this.#shared(source.file).hold());
  }
}

function openUpper(paths: readonly string[], at: number): LocalFile {
  return new LocalFile(present(paths[at]), 'r+');
}
