import type { NodeStorage, Observation } from '../../cache/index.js';
import {
  Cleanup,
  errorFromData,
  KiB,
  log,
  makeFolder,
  type Settings,
  type SnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { Lease, type Repository } from '../../repository/index.js';
import type { BlockClient } from '../block/client.js';
import { mountEnded } from '../block/serving-process.js';
import { stateDirFull } from '../block/state-space.js';
import type { Driver } from '../drivers/driver.js';
import type { VmmIdentity } from '../drivers/identity.js';
import { openDriver } from '../drivers/open-driver.js';
import { Mount } from '../transport/mount.js';
import { requireUblk } from '../transport/ublk/control.js';
import { Blanks } from './blanks.js';
import { type BootOptions, planBoot, startDisk } from './boot.js';
import { CaptureStore } from './capture-store.js';
import type { ControlGroups } from './control-groups.js';
import type { StartOptions } from './launch.js';
import type { Machine } from './machine.js';
import { MountedSnapshots } from './mounted-snapshots.js';
import { restoreMachine } from './restore.js';
import { ServedSnapshot } from './served-snapshot.js';
import { WarmPool } from './warm-pool.js';
import { Workspace } from './workspace.js';

/** A fault on a memory file reads this much around it. More means fewer faults, and more bytes fetched. */
const READ_AHEAD_BYTES = 64 * KiB;

export interface HostOptions {
  /** Where captures go that must outlive this process. It lies in the state directory. */
  capturesDir?: string;
  /** How many snapshots stay on the mount when nothing uses them. */
  idleSnapshots?: number;
  /** How many VMMs wait for each size of machine. */
  warmPool?: number;
  /** What a write does that finds the state directory full. A build may have filled it itself, so it must not wait. */
  whenFull?: 'wait' | 'end-machines';
  /** Gives each VMM a control group. */
  groups?: ControlGroups | undefined;
  logFormat?: 'text' | 'json';
  /** Is told what each guest has read, unless the settings turn learning off. */
  onObserved?(observation: Observation): void;
}

/** What one process's machines share: a mount, the snapshots on it, and the drivers. */
export class Host implements AsyncDisposable {
  readonly settings: Settings;
  readonly repository: Repository;
  readonly machines = new Set<Machine>();
  readonly snapshots: MountedSnapshots;
  readonly store: CaptureStore;
  readonly pool: WarmPool;
  readonly blanks: Blanks;
  readonly groups: ControlGroups | undefined;
  readonly onObserved: HostOptions['onObserved'];
  /** Set if the mount has been lost or is of no more use, which ends every machine. */
  mountFailure: SnapyardError | undefined;
  readonly mountLost: Promise<SnapyardError>;
  readonly #mountWatchers = new Set<() => void>();
  readonly #drivers = new Map<string, Promise<Driver>>();

  private constructor(
    storage: NodeStorage,
    readonly workspace: Workspace,
    readonly mount: BlockClient,
    readonly capturesDir: string,
    options: HostOptions,
    private readonly cleanup: Cleanup,
  ) {
    this.settings = storage.settings;
    this.repository = storage.repository;
    this.onObserved = this.settings.learn === false ? undefined : options.onObserved;
    this.groups = options.groups;
    this.store = new CaptureStore(storage);
    this.snapshots = cleanup.use(new MountedSnapshots(mount, this.store, options.idleSnapshots ?? 0));
    this.pool = cleanup.use(new WarmPool(options.warmPool ?? 0));
    cleanup.defer(() => Promise.all([...this.machines].map((machine) => machine[Symbol.asyncDispose]())));
    this.blanks = cleanup.use(new Blanks(this));
    this.mountLost = mount.lost.then((failure) =>
      this.#endMachines(failure ?? mountEnded(`${mount.directory} was unmounted.`)),
    );
    mount.onStall = (): void => {
      const full = stateDirFull(this.settings.stateDir);
      if (options.whenFull === 'end-machines') this.#endMachines(full);
      else log.warn(`A guest waits to write. ${full.message}`);
    };
  }

  /** Gives the drivers' own refusal, before anything tries to call Linux. */
  static async checkSupported(settings: Settings): Promise<void> {
    if (process.platform !== 'linux') await openDriver(settings);
  }

  /** It does not wait for the mount, whose process starts while the caller goes on. */
  static async open(storage: NodeStorage, options: HostOptions = {}): Promise<Host> {
    const { settings } = storage;
    await Host.checkSupported(settings);
    if (settings.transport === 'ublk') await requireUblk();
    await using cleanup = new Cleanup();
    const workspace = cleanup.use(await Workspace.create(settings.stateDir));
    const ublkFolder = settings.transport === 'ublk' ? workspace.ublkFolder : undefined;
    if (ublkFolder) await makeFolder(ublkFolder, 0o700);
    const mount = new Mount(settings, {
      directory: workspace.mountPoint,
      ublkFolder,
      // A VMM runs as another user.
      allowsOthers: process.getuid?.() === 0,
      hidesNames: true,
      waitsOutOutages: true,
      reservePath: workspace.reservePath,
      readAheadBytes: READ_AHEAD_BYTES,
      logFormat: options.logFormat,
    });
    void cleanup.use(mount).attach();
    const capturesDir = options.capturesDir ?? workspace.newPath('captures');
    await makeFolder(capturesDir, 0o700);
    return new Host(storage, workspace, mount, capturesDir, options, cleanup.move());
  }

  /** Starts a disk afresh. The guest cannot tell that it was restored from a blank. */
  async boot(options: BootOptions, work: WorkOptions = {}): Promise<Machine> {
    return this.blanks.use(planBoot(this, options), work, (blank) => startDisk(this, options, blank, work));
  }

  /** A snapshot that another VMM or CPU made is refused, with the code `incompatible-snapshot`, before it is loaded. */
  restore(
    snapshot: SnapshotRecord | ServedSnapshot,
    options: StartOptions = {},
    work: WorkOptions = {},
  ): Promise<Machine> {
    return restoreMachine(this, snapshot, options, work);
  }

  /** A new hold. A record is leased while it is served. Whoever passes a served snapshot has kept it from prune already. */
  async serve(source: SnapshotRecord | ServedSnapshot): Promise<ServedSnapshot> {
    if (source instanceof ServedSnapshot) return source.hold();
    await using cleanup = new Cleanup();
    const lease = cleanup.use(new Lease(this.repository, source, 'vm'));
    const snapshot = await this.snapshots.serve(source);
    cleanup.move();
    await snapshot.keepLease(lease);
    return snapshot;
  }

  /** Where the settings leave a choice, it is the driver that made the snapshot. */
  driver(madeBy?: VmmIdentity): Promise<Driver> {
    const key = `${madeBy?.vmm}/${madeBy?.accelerator}`;
    const driver = this.#drivers.get(key) ?? openDriver(this.settings, madeBy);
    this.#drivers.set(key, driver);
    driver.catch(() => this.#drivers.delete(key));
    return driver;
  }

  /** A read or write of these files that has failed. It is the cause of what a VMM or a guest then reports. */
  async failureOf(files: readonly string[], sinceMs?: number): Promise<SnapyardError | undefined> {
    // The call fails only when the mount has gone.
    const failure = await this.mount.call('failureOf', files, sinceMs).catch(() => undefined);
    return failure ? errorFromData(failure) : this.mountFailure;
  }

  /** Gives the function that stops the watching. */
  onMountEnded(watcher: () => void): () => void {
    this.#mountWatchers.add(watcher);
    return () => this.#mountWatchers.delete(watcher);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.cleanup[Symbol.asyncDispose]();
  }

  #endMachines(cause: SnapyardError): SnapyardError {
    this.mountFailure = cause;
    for (const watcher of this.#mountWatchers) watcher();
    return cause;
  }
}
