// The steps that a boot and a restore share.
import { mkdir } from 'node:fs/promises';
import { Cleanup, eitherSignal, type Limits, logFailure, type SnapyardError, unavailable } from '../../core/index.js';
import { AGENT_PORT, connectAgent } from '../agent/index.js';
import type { Driver, Vm } from '../drivers/driver.js';
import type { EgressRules } from '../network/guest-network.js';
import { isExiting } from '../system/process-use.js';
import { awaitGuest } from './guest-wait.js';
import type { Host } from './host.js';
import { Machine } from './machine.js';
import { MachineChanges } from './machine-changes.js';
import { observeReads } from './observe.js';
import { drivesToMount, type Origin } from './origin.js';
import type { VmmSlot } from './vmm-slot.js';
import { removeFolder } from './workspace.js';

const RESTORE_SILENCE_MS = 30_000;
/** A kernel that boots reads nothing for a long time, and on a busy host that emulates, for minutes. */
const BOOT_SILENCE_MS = 300_000;
/** A VMM that cannot read its memory ends at once, so an older failure of a file that VMs share was another's. */
const SHARED_FAILURE_MS = 5000;
/** Nothing tells of a VMM that somebody else has killed, while a ublk device keeps it from going. */
const KILL_CHECK_MS = 2000;

export interface StartOptions {
  network?: EgressRules;
  /** Without them only its console is limited. */
  limits?: Limits | undefined;
  hostname?: string;
  /** Added to the image's environment. */
  env?: Readonly<Record<string, string>>;
  /** Variables that tell the guest's own programs where they run. */
  markers?: Readonly<Record<string, string>>;
  /** It runs nothing of a user's, so nothing is learnt from it. */
  isTrial?: boolean;
  /** The VM is made ready meanwhile, but its CPUs wait for this. */
  mayRun?: Promise<void> | undefined;
}

export interface Plan extends StartOptions {
  driver: Driver;
  slot: VmmSlot;
  origin: Origin;
  startVm(diskPath: string): Promise<Vm>;
}

/** A machine in the making. Disposing of it undoes every step, unless `finish` has handed them to the machine. */
export class Launch extends Cleanup {
  readonly #startedMs = performance.now();
  readonly #startedAtMs = Date.now();

  constructor(private readonly host: Host) {
    super();
  }

  async finish(plan: Plan, signal: AbortSignal | undefined): Promise<Machine> {
    const { host } = this;
    const { slot, origin, limits } = plan;
    if (limits) slot.network.limit(limits);
    const folder = host.workspace.newPath('machine');
    await mkdir(folder, 0o700);
    this.defer(() => removeFolder(folder));
    const { mount, snapshots, capturesDir } = host;
    const changes = this.use(
      await MachineChanges.open(
        { mount, snapshots, folder, capturesDir },
        origin,
        {
          limits,
          owner: plan.hostname && `Sandbox ${plan.hostname}`,
        },
        signal,
      ),
    );
    const report = plan.isTrial ? undefined : host.onObserved;
    if (report) this.defer(observeReads(mount, origin, changes.diskFile, report));

    const failure = (): Promise<SnapyardError | undefined> => this.#failureOf(changes, origin);
    const restoredFrom = origin.memory;
    const files = [changes.diskFile, ...(restoredFrom ? [restoredFrom.fileOf('memory')] : [])];
    // The call fails only when the mount has gone, and then so does the start.
    const waitedMs = (): Promise<number> => mount.call('waitedMs', files).catch(() => 0);
    const waitedBefore = waitedMs();
    const preparedMs = performance.now();
    const vm = await plan.startVm(changes.diskPath).catch(async (error: unknown) => {
      throw (await failure()) ?? error;
    });
    this.defer(() => Promise.all([vm.kill(), changes.abandon()]));
    const runningMs = performance.now();
    const confining = confine(vm, plan);
    const ended = this.#watch(vm, changes, failure);
    const died = new AbortController();
    void ended.then((cause) => died.abort(cause));
    const wait = {
      action: 'greet the host',
      silenceMs: restoredFrom ? RESTORE_SILENCE_MS : BOOT_SILENCE_MS,
      idleMs: () => mount.call('idleMs', files),
      signal: eitherSignal(died.signal, signal),
    };
    const agent = await awaitGuest(wait, async (waiting) => {
      const connected = await connectAgent((dialing) => slot.network.connect(AGENT_PORT, dialing), {
        after: restoredFrom ? 'restore' : 'boot',
        hostname: plan.hostname,
        variables: { ...plan.markers, ...plan.env },
        drives: drivesToMount(origin),
        signal: waiting,
      });
      if (restoredFrom?.details.machine?.mayBeQuiesced) await connected.reopen({ signal: waiting });
      return connected;
    }).catch(async (error: unknown) => {
      // The guest turns a failed read into its own error, which would hide the cause.
      throw (!wait.signal.aborted && (await failure())) || error;
    });
    void ended.then(() => agent.close());
    await confining;
    const faults = Math.max(0, (await waitedMs()) - (await waitedBefore));

    const machine: Machine = new Machine({
      vm,
      mount,
      agent,
      changes,
      ended,
      failure,
      network: slot.network,
      identity: plan.driver.identity,
      size: { cpus: slot.cpus, memoryBytes: slot.memoryBytes },
      restoredFrom,
      image: origin.image,
      env: plan.env ?? {},
      upperBytes: limits?.upperBytes || undefined,
      startMs: {
        prepare: preparedMs - this.#startedMs,
        vmm: runningMs - preparedMs,
        agent: performance.now() - runningMs,
        faults,
      },
      cleanup: this.#handOver(() => host.machines.delete(machine)),
    });
    host.machines.add(machine);
    return machine;
  }

  #handOver(lastStep: () => unknown): Cleanup {
    const owned = new Cleanup();
    owned.defer(lastStep);
    owned.use(this.move());
    return owned;
  }

  async #failureOf(changes: MachineChanges, { memory }: Origin): Promise<SnapyardError | undefined> {
    const { host } = this;
    const ofDisk = await host.failureOf([changes.diskFile]);
    if (ofDisk || !memory) return ofDisk;
    const sinceMs = Math.max(this.#startedAtMs, Date.now() - SHARED_FAILURE_MS);
    const failure = await host.failureOf([memory.fileOf('memory'), memory.fileOf('state')], sinceMs);
    if (failure?.kind === 'damaged' && memory.record && !memory.has('disk')) await host.blanks.discard(memory.record);
    return failure;
  }

  async #watch(vm: Vm, changes: MachineChanges, failure: Machine['failure']): Promise<SnapyardError | undefined> {
    // Without its mount a guest sees I/O errors, and must not go on to be captured in that state.
    const forget = this.host.onMountEnded(() => void Promise.all([vm.kill(), changes.abandon()]));
    const abandonIfKilled = (): unknown => isExiting(vm.pid) && changes.abandon();
    const timer = this.host.mount.buffersWrites ? setInterval(abandonIfKilled, KILL_CHECK_MS).unref() : undefined;
    const { wasKilled, description } = await vm.exited;
    clearInterval(timer);
    forget();
    if (wasKilled) return this.host.mountFailure;
    const hint = 'See whether the guest ran out of memory, or its kernel panicked.';
    return (await failure()) ?? unavailable('vm-ended', `The VM has ended: ${description}`, hint);
  }
}

/** A guest that cannot be confined runs on, since its start may be the resume of all that it has done. */
async function confine(vm: Vm, { slot, driver, limits }: Plan): Promise<void> {
  if (limits?.consoleBytesPerSecond !== undefined) vm.limitConsole(limits.consoleBytesPerSecond);
  void slot.group?.add(vm.pid, slot, driver.memoryCopies);
  await slot.group?.limitCpu(limits?.cpuCores ?? slot.cpus + 1).catch(logFailure('A VMM has no control group'));
}
