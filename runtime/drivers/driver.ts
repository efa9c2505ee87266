import type { ByteRange } from '../../core/index.js';
import type { GuestNetwork } from '../network/guest-network.js';
import type { VmmIdentity } from './identity.js';

/** A panic reboots at once, and a reboot ends the VMM. With AppArmor on, Docker would need its tools in the image. */
export const KERNEL_ARGUMENTS = 'console=ttyS0 loglevel=3 panic=-1 cryptomgr.notests apparmor=0';

export interface MachineSize {
  cpus: number;
  /** A whole number of MiB. */
  memoryBytes: number;
}

export interface SpawnOptions extends MachineSize {
  /** An existing, empty folder for this VMM alone. The caller removes it once the VMM has gone. */
  workDir: string;
  /** Serves one VMM at a time. The caller disposes of it once the VMM has gone. */
  network: GuestNetwork;
}

/** The disk is written to. The others are only read. */
export interface BootFiles {
  kernel: string;
  initrd: string;
  disk: string;
}

/** The disk is written to. Memory is mapped privately, and must not change while the VM lives. */
export interface RestoreFiles {
  memory: string;
  state: string;
  disk: string;
}

export interface CaptureOptions {
  /** Files to create. Memory is sparse and as long as the guest's: a hole means unchanged, and written zeros mean zeros. */
  stateFile: string;
  memoryFile: string;
  /** Runs while the guest is stopped and all its disk writes have reached the disk file: seal the upper here. */
  whileStopped?: () => Promise<void>;
  /** Leaves the guest paused. Otherwise it runs again as soon as it can, often before the files are written. */
  stayPaused?: boolean;
}

export interface CaptureResult {
  /**
   * What the holes of the memory file stand for. `start`: the restored memory, or zeros after a boot.
   * `last-capture`: the memory of this VM's last successful capture.
   */
  since: 'start' | 'last-capture';
  /** The file's data, in order. Trust these over the file's own holes, which some file systems blur. */
  ranges: ByteRange[];
  dirtyBytes: number;
  stoppedMs: number;
}

export type Phase = 'spawn' | 'boot' | 'restore' | 'pause' | 'resume' | 'capture';

export interface VmmExit {
  /** True when its owner killed it. */
  wasKilled: boolean;
  /** One line for people: the status, and the last thing that the VMM or the guest's console said. */
  description: string;
}

/** A VMM's process. It dies with the process that spawned it, even after SIGKILL. Disposing of it kills it. */
export interface Vmm extends AsyncDisposable {
  readonly pid: number;
  /** Never rejects. A guest that panics or reboots ends its VMM. */
  readonly exited: Promise<VmmExit>;
  /** How long the VMM itself took over each phase, the last time. */
  readonly phaseMs: Readonly<Partial<Record<Phase, number>>>;
  /** The end of the guest's console and the VMM's own messages. The guest chooses this text. */
  output(): string;
  /** A guest that writes more waits. 0 is no limit. */
  limitConsole(bytesPerSecond: number): void;
  /** Resolves once the process has gone. */
  kill(): Promise<void>;
}

/** Call one method at a time. Each fails with `vm-stalled` when the VMM does not answer in time. */
export interface Vm extends Vmm {
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Pauses the guest if it runs. After a failure the guest is as it was before, and a later capture misses nothing. */
  capture(options: CaptureOptions): Promise<CaptureResult>;
}

/** A process that waits for a snapshot of the size it was spawned for. A warm pool holds these. */
export interface WaitingVmm extends Vmm {
  /**
   * Loads the files and runs the guest, in the same process, but not before `mayRun` has resolved.
   * It works once, and a failure ends the process.
   */
  restore(files: RestoreFiles, signal?: AbortSignal, mayRun?: Promise<void>): Promise<Vm>;
}

export interface Driver {
  /** Goes into each record with memory. Pass a record's to `checkCompatible` before restoring it. */
  readonly identity: VmmIdentity;
  /** How many times a VMM may hold its guest's memory, during a capture. */
  readonly memoryCopies: number;
  /** Resolves when the guest's CPUs run, which is before its agent listens. */
  boot(options: SpawnOptions, files: BootFiles, signal?: AbortSignal): Promise<Vm>;
  prespawn(options: SpawnOptions, signal?: AbortSignal): Promise<WaitingVmm>;
}
