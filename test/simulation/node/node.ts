import { errorCode, errorMessage, GiB, isKind } from '../../../core/index.js';
import { syncPath } from '../../../runtime/machine/durability.js';
import { Orchestrator } from '../../../runtime/sandbox/index.js';
import type { NodeContext } from '../../../runtime/sandbox/sandbox.js';
import { pageOf } from '../pages.js';
import { drawSkewMs, SimulatedProcess } from '../process.js';
import { running } from '../scheduler.js';
import type { Cluster } from './cluster.js';
import { Guest, IDENTITY } from './guest.js';
import { LocalDisk } from './local-disk.js';
import { Connection, MountProcess, storageOf } from './mount.js';

/** A host: its disk, its clock, its VMs, and one daemon after another. */
export class SimulatedNode {
  readonly disk: LocalDisk;
  readonly skewMs: number;
  /** QEMU reports the one, and Firecracker the other. */
  readonly dirtySince: 'start' | 'last-capture';
  /** It resolves a name before it starts anything, and pins through the whole handshake, as 0.1.0 does. */
  isOld = false;
  readonly startedTemplates = new Set<number>();
  daemon: SimulatedProcess | undefined;
  mount: MountProcess | undefined;
  connection = new Connection();
  /** Set while the daemon takes calls. */
  orchestrator: Orchestrator | undefined;
  #guests: Guest[] = [];

  readonly driver = {
    identity: IDENTITY,
    boot: (slot, files) => this.#spawn(slot).restore(files),
    prespawn: async (slot) => this.#spawn(slot),
  };

  constructor(
    readonly id: string,
    readonly cluster: Cluster,
  ) {
    const { dice, environment } = cluster;
    this.disk = new LocalDisk(dice);
    this.skewMs = drawSkewMs(dice);
    this.dirtySince = dice.pick(['start', 'last-capture']);
    environment.omission?.node?.(this);
  }

  /** Those that run, and whose agent has answered. */
  get guests() {
    return this.#guests.filter((guest) => guest.sandboxId && !guest.hasExited);
  }

  get usage() {
    const { process } = running;
    running.process = this.daemon;
    const usage = this.orchestrator?.usage();
    running.process = process;
    return usage;
  }

  async writeBootFiles() {
    const files = { kernel: '/state/kernel', initrd: '/state/initrd' };
    for (const path of Object.values(files)) {
      this.disk.writeFileSync(path, pageOf(1));
      await syncPath(path);
    }
    return files;
  }

  forkMount() {
    this.mount = new MountProcess(this.daemon!, this.connection);
    return this.mount;
  }

  /** Starts a daemon, unless one lives. It may fail. */
  async start() {
    if (this.daemon) return;
    const { environment, weather } = this.cluster;
    environment.note(`${this.id} starts`);
    const daemon = new SimulatedProcess(this.id, environment, weather, this);
    this.daemon = daemon;
    void daemon.ended.then(() => this.#clear());
    const settings = {
      stateDir: '/state',
      nodeId: this.id,
      warmPool: 0,
      learn: false,
      cgroups: false,
      maxMemory: GiB,
      logLevel: 'silent',
    };
    try {
      this.orchestrator = await daemon.run(() => Orchestrator.open(storageOf(daemon, settings)));
      if (this.orchestrator && this.isOld) takeOldOrder(this.orchestrator);
    } catch (error) {
      // A renewal of the last daemon's claim that lands late looks like a rival's.
      if (!isKind(error, 'unavailable') && errorCode(error) !== 'node-id-taken')
        environment.fail(`${this.id} cannot start: ${errorMessage(error)}`);
      await this.kill();
    }
  }

  /** As on SIGTERM. */
  async stop() {
    const { daemon, orchestrator } = this;
    if (!daemon || !orchestrator) return;
    this.cluster.environment.note(`${this.id} stops`);
    this.orchestrator = undefined;
    await daemon
      .run(() => orchestrator[Symbol.asyncDispose]())
      .catch((error) => this.cluster.checkError('stop', error));
    if (!daemon.hasEnded) await this.kill();
  }

  /** As on SIGKILL, or with the whole host. */
  async kill({ losesPower = false } = {}) {
    const { daemon, cluster } = this;
    await cluster.scheduler.sleep(0);
    if (daemon !== this.daemon) return;
    daemon?.end();
    if (losesPower) {
      cluster.environment.note(`${this.id} loses power`);
      cluster.promises.onPowerLost(this);
      this.disk.losePower();
    }
    await daemon?.ended;
  }

  #clear() {
    this.cluster.environment.note(`${this.id} is down`);
    this.daemon = undefined;
    this.orchestrator = undefined;
    this.#guests = [];
    this.mount = undefined;
    this.connection = new Connection();
    this.disk.openFiles.clear();
  }

  #spawn({ network }: { network: { guest?: Guest } }) {
    network.guest = new Guest(this);
    this.#guests.push(network.guest);
    return network.guest;
  }
}

function takeOldOrder(orchestrator: Orchestrator) {
  const { permits, templates } = (orchestrator as unknown as { node: NodeContext }).node;
  Object.assign(permits, { prepare: async () => {}, use: async () => undefined });
  templates.get = () => undefined;
}
