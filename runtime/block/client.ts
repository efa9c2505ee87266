import { closeSync } from 'node:fs';
import {
  type ByteRange,
  formatReference,
  logFailure,
  present,
  type Reference,
  type Settings,
  type SnapyardError,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { createMemoryFile } from '../system/memory-file.js';
import type { ForeignDisk } from './foreign-disk.js';
import { type DeviceOptions, type Entry, type LayeredFile, Layout, type ModulesSource } from './layout.js';
import type { BlockOptions, BlockService } from './service.js';
import type { ServingProgram } from './serving-process.js';
import { Supervisor } from './supervisor.js';
import type { UpperFiles } from './upper.js';

/** The calls that change what is served go through methods of their own, which keep the layout. */
type PlainCall = Exclude<
  keyof BlockService,
  'start' | 'attach' | 'stop' | 'takeOver' | 'serve' | 'allowOverflow' | 'seal' | 'rebase' | 'remove'
>;

/** The owner's side of served files. A transport says where they show. They outlive their process, and go when the owner does. */
export abstract class BlockClient implements AsyncDisposable {
  /** Resolves when the files are gone for any cause but disposal: with an error, or undefined if they were detached. */
  readonly lost: Promise<SnapyardError | undefined>;
  /** Whether a write waits for space now. */
  hasStalledWrites = false;
  /** Called whenever that begins. */
  onStall: (() => void) | undefined;
  /** Whether the kernel may answer a VM's write before it has passed it on. */
  abstract readonly buffersWrites: boolean;
  readonly #layout = new Layout();
  readonly #supervisor: Supervisor;
  /** The descriptor of each ledger, by its path. */
  readonly #ledgers = new Map<string, number>();
  #attached: Promise<void> | undefined;
  #disposal: Promise<void> | undefined;

  /** Files can be served at once, and show in `directory` after `attach`. */
  constructor(
    private readonly program: ServingProgram,
    readonly directory: string,
    settings: Settings,
    options: BlockOptions,
  ) {
    this.#supervisor = new Supervisor(program, [settings, options], this.#layout, (event) => {
      this.hasStalledWrites = event === 'stalled';
      if (this.hasStalledWrites) this.onStall?.();
    });
    this.lost = this.#supervisor.lost;
  }

  /** Where a VMM opens a read-only file. */
  abstract pathOf(name: string): string;
  abstract devicePathOf(name: string): string;
  /** Has the kernel read ranges of a file into its page cache, without waiting for them. */
  abstract preload(name: string, ranges: readonly ByteRange[], signal?: AbortSignal): Promise<void>;
  /** Has the kernel drop what it has cached of a device. */
  abstract dropCached(device: string): Promise<void>;
  /** Has the kernel pass on the writes that it has answered. */
  protected abstract flush(device: string): Promise<void>;
  /** Has the kernel drop all that it keeps of a file that was removed. */
  protected abstract forget(name: string): Promise<void>;
  /** Clears what no process has taken away. */
  protected abstract detach(): Promise<void>;

  get servingPid(): number | undefined {
    return this.#supervisor.pid;
  }

  get takeovers(): number {
    return this.#supervisor.takeovers;
  }

  call<Name extends PlainCall>(
    method: Name,
    ...args: Parameters<BlockService[Name]>
  ): Promise<Awaited<ReturnType<BlockService[Name]>>> {
    return this.#supervisor.call((process) => process.call(method, ...args));
  }

  /** It happens once. If it fails, so does every later call, so nobody need wait for it. */
  attach(): Promise<void> {
    this.#attached ??= this.#supervisor.attach();
    this.#attached.catch(() => {});
    return this.#attached;
  }

  /** Serves each part as `prefix` and its name. Files that exist go on under their ids, with this source. */
  async serveSnapshot(prefix: string, record: SnapshotRecord, recordsTouches = false): Promise<void> {
    await this.#serve({ kind: 'snapshot', name: prefix, record, recordsTouches });
  }

  async serveLayers(files: readonly LayeredFile[]): Promise<void> {
    const outcomes = await Promise.allSettled(files.map((file) => this.#serve({ kind: 'layers', ...file })));
    const failed = outcomes.find((outcome) => outcome.status === 'rejected');
    if (!failed) return;
    await this.remove(files.map(({ name }) => name));
    throw failed.reason;
  }

  /** Gives its size. */
  serveForeign(name: string, disk: ForeignDisk): Promise<number> {
    return this.#serve({ kind: 'foreign', name, disk });
  }

  /** Each of the read-only files gets an upper, which is an empty file. The calls below go by this order. */
  serveDisks(
    name: string,
    bases: readonly string[],
    upperPaths: readonly string[],
    options: DeviceOptions = {},
  ): Promise<void> {
    return this.#withLedgers(upperPaths, async (uppers) => {
      const disks = bases.map((base, at) => ({ base, uppers: [present(uppers[at])] }));
      await this.#serve({ kind: 'device', name, disks, allowedOverflowBytes: 0, ...options });
    });
  }

  /** While that is more than 0, the device's writes are answered whatever the space and its limits. */
  async allowOverflow(name: string, bytes: number): Promise<void> {
    await this.#supervisor.call((process) => process.call('allowOverflow', name, bytes));
    const device = this.#layout.device(name);
    if (device) device.allowedOverflowBytes = bytes;
  }

  async wasWritten(name: string): Promise<boolean> {
    await this.flush(name);
    return this.call('wasWritten', name);
  }

  async seal(name: string, nextUpperPaths: readonly string[]): Promise<void> {
    await this.flush(name);
    await this.#withLedgers(nextUpperPaths, (next) =>
      this.#supervisor.callBeforeRequests(async (process) => {
        await process.call('seal', name, next);
        for (const [at, { uppers }] of present(this.#layout.device(name)).disks.entries())
          uppers.push(present(next[at]));
      }),
    );
  }

  /** Replaces each disk's base and sealed uppers with a file that equals them together. */
  async rebase(name: string, bases: readonly string[], modules?: ModulesSource): Promise<void> {
    await this.#supervisor.call((process) => process.call('rebase', name, bases, modules));
    const device = present(this.#layout.device(name));
    device.modules = modules ?? device.modules;
    for (const [at, disk] of device.disks.entries()) {
      disk.base = present(bases[at]);
      this.#closeLedgers(disk.uppers.splice(0, disk.uppers.length - 1));
    }
  }

  /** Tells the cache by which name a snapshot was asked for, for `cache ls`. */
  noteName(record: SnapshotRecord, reference: Reference | undefined): void {
    if (reference && 'name' in reference)
      this.call('noteName', record, formatReference(reference)).catch(
        this.logUnlessEnded('A name was not noted in the cache'),
      );
  }

  /** Removes files that nothing has open. `prefix` is a snapshot's. */
  async remove(names: readonly string[], prefix?: string): Promise<void> {
    const onFailure = this.logUnlessEnded('A served file was not removed');
    await this.#supervisor.call((process) => process.call('remove', names, prefix)).catch(onFailure);
    for (const name of names) {
      this.#closeLedgers(this.#layout.device(name)?.disks.flatMap(({ uppers }) => uppers) ?? []);
      this.#layout.remove(name);
    }
    await Promise.all(names.map((name) => this.forget(name).catch(onFailure)));
  }

  /** For work that nobody waits for. Once the files are gone, `lost` or `attach` gives the cause of all its failures. */
  logUnlessEnded(what: string): (error: unknown) => void {
    return (error) => logFailure(what, this.#supervisor.hasEnded ? 'debug' : 'warn')(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#disposal ??= this.#supervisor.stop().then(async (isDetached) => {
      for (const fd of [...this.program.descriptors, ...this.#ledgers.values()]) closeSync(fd);
      this.#ledgers.clear();
      if (!isDetached) await this.detach();
    });
    return this.#disposal;
  }

  async #serve(entry: Entry): Promise<number> {
    const ids = this.#layout.idsFor(entry);
    const size = await this.#supervisor.call((process) => process.call('serve', entry, ids));
    this.#layout.add(entry, ids);
    return size;
  }

  async #withLedgers(paths: readonly string[], use: (uppers: UpperFiles[]) => Promise<void>): Promise<void> {
    const uppers: UpperFiles[] = [];
    try {
      for (const path of paths) {
        const ledger = createMemoryFile('ledger');
        this.#ledgers.set(ledger.path, ledger.fd);
        uppers.push({ path, ledgerPath: ledger.path });
      }
      await use(uppers);
    } catch (error) {
      this.#closeLedgers(uppers);
      throw error;
    }
  }

  #closeLedgers(uppers: readonly UpperFiles[]): void {
    for (const { ledgerPath } of uppers) {
      const fd = this.#ledgers.get(ledgerPath);
      if (fd !== undefined) closeSync(fd);
      this.#ledgers.delete(ledgerPath);
    }
  }
}
