import type { CounterValues, NodeCache, NodeStorage, SnapshotReader, Touch } from '../../cache/index.js';
import {
  answerCalls,
  type ByteRange,
  configureLog,
  type ErrorData,
  errorMessage,
  exitNow,
  log,
  present,
  type Settings,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { keepReturningFreedMemory } from '../system/freed-memory.js';
import { BLOCK_DEVICE_BYTES, BlockDevice } from './block-device.js';
import { type Content, SharedContent } from './content.js';
import { DeviceLimits } from './device-limits.js';
import { Disk } from './disk.js';
import { openForeignDisk } from './foreign-disk.js';
import { type LayerFile, stackLayers, zeros } from './layer.js';
import {
  type DeviceEntry,
  type Entry,
  type FileIds,
  filesOf,
  type ModulesSource,
  type SnapshotEntry,
} from './layout.js';
import { LocalFile } from './local-file.js';
import { ReadLog } from './read-log.js';
import { type ServedFile, ServedFiles } from './served-files.js';
import { snapshotContents } from './snapshot-contents.js';
import { spaceClaims } from './state-space.js';
import type { UpperFiles } from './upper.js';

const STOP_TIMEOUT_MS = 5000;

export interface BlockOptions {
  /** A failed read kills a VM, so it waits for as long as the store is away. Others fail when the backend gives up. */
  waitsOutOutages: boolean;
  /** Uppers then leave some of the state directory free, and also the space that this file lacks. */
  reservePath?: string;
  logFormat?: 'text' | 'json';
}

/** Hands files to the kernel until it is disposed of. */
export interface Attachment extends AsyncDisposable {
  /** For a transport that makes something of each VM's device. Those that were there when it began are its own to find. */
  devices?: {
    add(file: ServedFile): Promise<void>;
    /** Fails the requests that wait, now and later. */
    abandon(name: string): void;
    remove(name: string): Promise<void>;
  };
}

/** It calls `onDetached` if somebody else ends the attachment. */
export type Transport<Options> = (files: ServedFiles, options: Options, onDetached: () => void) => Attachment;
export type OpenStorage = (settings: Settings) => Promise<NodeStorage>;

export interface BlockStats extends Pick<ServedFiles, 'servedBytes' | 'stalledWrites' | 'waitedMs'> {
  cache: CounterValues | undefined;
  /** Guests whose writes wait at their upper's limit. */
  fullUppers: number;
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
    setTimeout(() => exitNow(0), STOP_TIMEOUT_MS);
    await service.stop().catch((error: unknown) => log.warn(`The mount did not stop cleanly: ${errorMessage(error)}`));
    exitNow(0);
  });
}

/** What a BlockClient can ask of its process. Files are known by their names. */
export class BlockService<Options extends BlockOptions = BlockOptions> {
  /** By the prefix of their files' names. */
  readonly #readers = new Map<string, SnapshotReader>();
  #started: { settings: Settings; options: Options; files: ServedFiles } | undefined;
  #claimSpace: ((bytes: number) => void) | undefined;
  #attachment: Attachment | undefined;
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

  /** Gives the size of its first file. */
  async serve(entry: Entry, ids: FileIds): Promise<number> {
    if (entry.kind === 'snapshot') await this.#serveSnapshot(entry, ids);
    else {
      const { settings } = present(this.#started);
      const content =
        entry.kind === 'foreign' ? new SharedContent(await openForeignDisk(entry.disk, settings)) : this.#open(entry);
      const file = this.#files.add(entry.name, present(ids.get(entry.name)), content);
      if (entry.kind === 'device')
        await this.#attachment?.devices?.add(file).catch(async (error: unknown) => {
          await this.remove([entry.name]);
          throw error;
        });
    }
    return this.#files.named(filesOf(entry)[0] ?? '')?.size ?? 0;
  }

  /** Serves what a dead process did. A file that cannot be opened again fails its own requests, and no other's. */
  async takeOver(entries: readonly Entry[], ids: FileIds): Promise<void> {
    for (const entry of entries) {
      try {
        await this.serve(entry, ids);
        if (entry.kind === 'device')
          await this.#device(entry.name)
            .allowOverflow(entry.allowedOverflowBytes)
            .catch(() => {});
      } catch (error) {
        for (const name of filesOf(entry)) this.#files.add(name, present(ids.get(name)), failing(entry, error));
      }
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

  /** Since its last capture. */
  wasWritten(name: string): boolean {
    return this.#device(name).writtenBytes > 0;
  }

  touches(prefix: string): Touch[] {
    return present(this.#readers.get(prefix)).touches();
  }

  allowOverflow(device: string, bytes: number): Promise<void> {
    return this.#device(device).allowOverflow(bytes);
  }

  stretchUpper(device: string, bytes: number): void {
    this.#device(device).limits.extraBytes = bytes;
  }

  /** This and the calls below go by the order of the disks. */
  seal(device: string, nextUppers: readonly UpperFiles[]): Promise<void> {
    return Disk.sealAll(this.#disks(device), nextUppers);
  }

  sealedLayers(device: string): LayerFile[][] {
    return this.#disks(device).map((disk) => disk.sealedLayers());
  }

  rebase(device: string, bases: readonly string[], modules?: ModulesSource): void {
    const contents = bases.map((base) => this.#shared(base));
    if (modules) this.#device(device).useModules(this.#openModules(modules));
    for (const [at, disk] of this.#disks(device).entries()) disk.rebase(present(contents[at]));
  }

  async beginDiscard(device: string, leastBytes: number): Promise<ByteRange[]> {
    return this.#disks(device)[0]?.beginDiscard(leastBytes) ?? [];
  }

  async discard(device: string, free: readonly ByteRange[]): Promise<void> {
    await this.#disks(device)[0]?.discard(free);
  }

  abandon(device: string): void {
    this.#attachment?.devices?.abandon(device);
  }

  async remove(names: readonly string[], prefix?: string): Promise<void> {
    const withdrawals = names.map((name) => this.#attachment?.devices?.remove(name));
    for (const name of names) this.#files.remove(name);
    if (prefix !== undefined) this.#readers.delete(prefix);
    await Promise.all(withdrawals);
  }

  /** Why a request for one of these files has failed since then. */
  failureOf(names: readonly string[], sinceMs = 0): ErrorData | undefined {
    return names.flatMap((name) => this.#files.named(name)?.failure ?? []).find(({ atMs }) => atMs >= sinceMs)?.error;
  }

  async stats(): Promise<BlockStats> {
    const cache = await this.#cache?.catch(() => undefined);
    const { servedBytes, stalledWrites, waitedMs } = this.#files;
    const full = this.#files
      .all()
      .filter(({ content }) => content instanceof BlockDevice && content.limits.heldWrites > 0);
    return { servedBytes, stalledWrites, waitedMs, cache: cache?.counters.values, fullUppers: full.length };
  }

  async stop(): Promise<void> {
    await this.#attachment?.[Symbol.asyncDispose]();
    await (await this.#cache?.catch(() => undefined))?.[Symbol.asyncDispose]();
  }

  get #files(): ServedFiles {
    return present(this.#started).files;
  }

  #openCache(): Promise<NodeCache> {
    this.#cache ??= this.openStorage(present(this.#started).settings).then((storage) => storage.cache());
    return this.#cache;
  }

  async #serveSnapshot({ name: prefix, record, recordsTouches }: SnapshotEntry, ids: FileIds): Promise<void> {
    const cache = await this.#openCache();
    const reader = cache.openSnapshot(record);
    if (recordsTouches) reader.startRecording();
    this.#readers.set(prefix, reader);
    for (const [part, content] of snapshotContents(cache.fetcher.repository, reader, Object.keys(record.parts))) {
      const name = prefix + part;
      if (this.#files.named(name)) this.#shared(name).swap(content);
      else this.#files.add(name, present(ids.get(name)), new SharedContent(content));
    }
  }

  #open(entry: Extract<Entry, { kind: 'layers' | 'device' }>): Content {
    if (entry.kind === 'device') return this.#openDevice(entry);
    const { size, below, layers } = entry;
    return new SharedContent(stackLayers(below === undefined ? zeros(size) : this.#shared(below).hold(), layers));
  }

  #openDevice({ disks, modules, limits, owner }: DeviceEntry): BlockDevice {
    const device = new BlockDevice(new DeviceLimits(limits, owner));
    try {
      for (const { base, uppers } of disks) device.disks.push(new Disk(this.#shared(base), uppers, this.#claimSpace));
      if (modules) device.useModules(this.#openModules(modules));
      return device;
    } catch (error) {
      device.close();
      throw error;
    }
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

  #openModules(source: ModulesSource): Content {
    return 'path' in source ? new LocalFile(source.path) : this.#shared(source.file).hold();
  }
}

/** It claims the largest size, so that every request reaches it. */
function failing({ kind }: Entry, error: unknown): Content {
  const fail = (): Promise<never> => Promise.reject(error);
  return { size: BLOCK_DEVICE_BYTES, read: fail, ...(kind === 'device' && { write: fail }), close: () => {} };
}
