import type { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { abortable, type Cleanup, errorCode, logFailure, type SnapyardError } from '../../core/index.js';
import type { ImageSettings, SnapshotDetails, SnapshotRecord } from '../../formats/index.js';
import type { Agent, Command, GuestProcess } from '../agent/index.js';
import type { BlockClient } from '../block/client.js';
import type { MachineSize, Vm } from '../drivers/driver.js';
import type { VmmIdentity } from '../drivers/identity.js';
import { ANSWER_MS, vmStalled } from '../drivers/running-vm.js';
import type { GuestNetwork } from '../network/guest-network.js';
import type { Capture } from './capture.js';
import { DeletedData } from './deleted-data.js';
import { machineFacts } from './facts.js';
import { awaitGuest, type GuestWait } from './guest-wait.js';
import type { MachineChanges } from './machine-changes.js';
import type { ServedSnapshot } from './served-snapshot.js';

/** A connection breaks a moment before the VMM is seen to exit. */
const EXIT_WAIT_MS = 2000;
const DEFAULT_SILENCE_MS = 120_000;

export type WaitOptions = Partial<Pick<GuestWait, 'silenceMs' | 'signal'>>;

/** Only a last capture of the disk alone waits for the guest. */
export interface CaptureOptions extends WaitOptions {
  /** False takes only the disk. Unless it is the last, that lacks what the guest has not synced. */
  memory?: boolean;
  /** For a machine that is to be disposed of next. With memory the guest stays stopped; without, its processes are ended. */
  isLast?: boolean;
  labels?: Record<string, string>;
}

/** All that a machine is made of. */
export interface MachineParts {
  vm: Vm;
  mount: BlockClient;
  agent: Agent;
  network: GuestNetwork;
  changes: MachineChanges;
  identity: VmmIdentity;
  size: MachineSize;
  /** The snapshot whose memory the VMM has mapped. */
  restoredFrom: ServedSnapshot | undefined;
  image: ImageSettings | undefined;
  env: Readonly<Record<string, string>>;
  /** The limit of its upper, if it has one. */
  upperBytes: number | undefined;
  ended: Promise<SnapyardError | undefined>;
  failure(): Promise<SnapyardError | undefined>;
  startMs: Record<string, number>;
  cleanup: Cleanup;
}

/** One running VM, with its disk, network and agent. Disposing of it kills it and drops what it has not captured. */
export class Machine implements AsyncDisposable {
  readonly agent: Agent;
  readonly network: GuestNetwork;
  readonly size: MachineSize;
  readonly image: ImageSettings | undefined;
  /** The image's environment, with the machine's own over it. */
  readonly env: Readonly<Record<string, string>>;
  /** Resolves when the VMM has gone: with the cause, unless it was disposed of. */
  readonly ended: Promise<SnapyardError | undefined>;
  /** How long the start took over `prepare`, `vmm` and `agent`, and how long reads waited within those: `faults`. */
  readonly startMs: Readonly<Record<string, number>>;
  /** How long the last capture took over `vmm` and `serve`, and for how long the guest was `stopped`. */
  captureMs: Readonly<Record<string, number>> = {};
  /** The guest was asked to close its disk, and has not been seen to open it again. */
  #mayBeQuiesced = false;
  readonly #deleted: DeletedData;
  #disposal: Promise<void> | undefined;
  #capturing: Promise<unknown> = Promise.resolve();

  constructor(private readonly parts: MachineParts) {
    this.agent = parts.agent;
    this.network = parts.network;
    this.size = parts.size;
    this.image = parts.image;
    this.ended = parts.ended;
    this.startMs = parts.startMs;
    this.#deleted = new DeletedData(parts.agent, parts.mount, parts.changes.diskFile, parts.upperBytes);
    const imageEnv = (parts.image?.env ?? []).map((entry) => entry.split(/=(.*)/s, 2));
    this.env = { ...Object.fromEntries(imageEnv.filter(([name, value]) => name && value !== undefined)), ...parts.env };
  }

  get vmmPid(): number {
    return this.parts.vm.pid;
  }

  /** The committed snapshots that the machine reads from, and that must therefore stay in the repository. */
  get dependencies(): SnapshotRecord[] {
    return [this.parts.restoredFrom, ...this.parts.changes.parents].flatMap((snapshot) => snapshot?.dependencies ?? []);
  }

  /** A read or write of this machine's that has failed. It is the cause of what the guest then reports. */
  failure(): Promise<SnapyardError | undefined> {
    return this.parts.failure();
  }

  /** Starts what the image wants after a boot. */
  async startUp(signal?: AbortSignal): Promise<void> {
    const { init, startsEntrypoint, entrypoint = [], cmd = [] } = this.image ?? {};
    if (init) await this.explainingDeath(() => this.agent.startInit(init, signal));
    if (startsEntrypoint)
      (await this.explainingDeath(() => this.spawn({ argv: [...entrypoint, ...cmd] }, signal))).detach();
  }

  /** Fills in the image's environment, user and working directory, where the command leaves them open. */
  withDefaults(command: Command): Command {
    return {
      ...command,
      env: { ...this.env, ...command.env },
      user: command.user ?? this.image?.user,
      cwd: command.cwd ?? this.image?.workingDir,
    };
  }

  spawn(command: Command, signal?: AbortSignal): Promise<GuestProcess> {
    return this.agent.spawn(this.withDefaults(command), signal);
  }

  /** Runs a command with little output to its end. */
  run(command: Command, signal?: AbortSignal): ReturnType<Agent['run']> {
    return this.agent.run(this.withDefaults(command), signal);
  }

  /** A TCP connection to a port that the guest offers on its network. `agent.tunnel` also reaches its loopback. */
  connect(port: number, signal?: AbortSignal): Promise<Socket> {
    return this.network.connect(port, signal);
  }

  /** Runs work that talks to the guest. If the VM dies under it, the error is the cause of that death. */
  async explainingDeath<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (errorCode(error) !== 'agent-disconnected') throw error;
      throw (await Promise.race([this.ended, delay(EXIT_WAIT_MS, undefined, { ref: false })])) ?? error;
    }
  }

  /** Has the guest write all that it holds for its disk. */
  async syncDisk(options: WaitOptions = {}): Promise<void> {
    const { mount, changes, upperBytes } = this.parts;
    const stretch = async (bytes: number): Promise<void> => {
      if (upperBytes)
        await mount.call('stretchUpper', changes.diskFile, bytes).catch(logFailure('A limit stays', 'debug'));
    };
    // All that it has to write lies in its memory.
    await stretch(this.size.memoryBytes);
    await this.#ask('sync the disk', options, (signal) => this.agent.sync(signal)).finally(() => stretch(0));
  }

  /** Frees the guest's cold page cache, and the host's copy of its disk. The balloon hands the memory back within seconds. */
  async dropColdCache(isIdle: boolean, signal: AbortSignal): Promise<void> {
    await this.agent.sync(signal);
    await abortable(this.agent.dropColdCache(isIdle), signal);
    await this.parts.mount.dropCached(this.parts.changes.diskFile);
  }

  hasWrittenDisk(): Promise<boolean> {
    return this.parts.mount.wasWritten(this.parts.changes.diskFile);
  }

  /** The caller disposes of the capture. After a failure the guest runs on, and the next capture misses nothing. */
  capture({ memory = true, isLast = false, labels, ...wait }: CaptureOptions = {}): Promise<Capture> {
    const details = { origin: 'sandbox', resources: this.size, image: this.image, labels };
    const capturing = this.#capturing.then(async () => {
      await this.#deleted.drop('capture');
      return memory ? this.#captureAll(details, isLast) : this.#captureDisk(details, isLast, wait);
    });
    this.#capturing = capturing.catch(() => {});
    return capturing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#disposal ??= (async () => {
      this.#deleted[Symbol.dispose]();
      this.agent.close();
      await Promise.all([this.parts.vm.kill(), this.parts.changes.abandon()]);
      await this.#capturing;
      await this.parts.cleanup[Symbol.asyncDispose]();
    })();
    return this.#disposal;
  }

  async #captureAll(details: SnapshotDetails, isLast: boolean): Promise<Capture> {
    const { vm, changes, identity, restoredFrom } = this.parts;
    // Firecracker gives up on a CPU that waits 30 s for a page, and then takes each of its answers for the next one's.
    // It could never be captured again.
    if (identity.vmm === 'firecracker' && restoredFrom) {
      const limit = delay(ANSWER_MS, 'late', { ref: false });
      if ((await Promise.race([restoredFrom.awaitMemoryReads(), vm.exited, limit])) === 'late')
        throw vmStalled(ANSWER_MS);
    }
    const machine = {
      ...machineFacts(identity, this.agent.protocolVersion),
      ...(this.#mayBeQuiesced && { mayBeQuiesced: true }),
    };
    try {
      const [capture, times] = await changes.captureAll(vm, { ...details, machine }, isLast);
      this.captureMs = times;
      return capture;
    } catch (error) {
      // A VMM that has stalled would keep the caller waiting again.
      void vm.resume().catch(logFailure('A guest was not resumed', 'debug'));
      throw error;
    }
  }

  async #captureDisk(details: SnapshotDetails, isLast: boolean, wait: WaitOptions): Promise<Capture> {
    await using _answering = await this.parts.changes.answeringWrites(details);
    // A request cannot be taken back, so a guest is asked to end its processes only after it has shown that it answers.
    if (isLast) await this.syncDisk(wait);
    try {
      this.#mayBeQuiesced ||= isLast;
      if (isLast) await this.#ask('make the disk read-only', wait, (signal) => this.agent.quiesce(signal));
      const startedMs = performance.now();
      const capture = await this.parts.changes.captureDisk(this.parts.vm, details);
      this.captureMs = { stopped: 0, vmm: 0, serve: performance.now() - startedMs };
      return capture;
    } catch (error) {
      if (isLast) await this.#reopen(wait).catch(logFailure('A guest has not opened its disk again', 'debug'));
      throw error;
    }
  }

  /** The request stands when the wait ends, since the guest may yet get to it. */
  #reopen(wait: WaitOptions): Promise<void> {
    return this.#ask('make the disk writable', wait, async () => {
      await this.agent.reopen();
      this.#mayBeQuiesced = false;
    });
  }

  #ask(action: string, options: WaitOptions, ask: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const { mount, changes } = this.parts;
    const { silenceMs = DEFAULT_SILENCE_MS, signal } = options;
    return awaitGuest({ action, silenceMs, signal, idleMs: () => mount.call('idleMs', [changes.diskFile]) }, ask);
  }
}
