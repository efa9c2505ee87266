import type { Limits, RefName, SnapyardError } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { MachineSize } from '../drivers/driver.js';
import type { EgressRules } from '../network/guest-network.js';

export const MAX_FORK_COUNT = 100;
/** How long a create waits for room, which sandboxes that are just ending are about to leave. */
export const ROOM_WAIT_MS = 3000;
/** Begins the message of a `node-full` that no wait would help. */
export const NODE_TOO_SMALL = 'This node is too small';
export const DEFAULT_TTL_MS = 300_000;
/** A longer wait would overflow a timer. */
export const MAX_TTL_MS = 24 * 24 * 3_600_000;

/** What a sandbox's creator chooses. Its children inherit it. */
export interface SandboxPolicy {
  /** What the end of the TTL does. `pause-disk` keeps files only, so that the next start is a boot. */
  onTimeout: 'pause' | 'pause-disk' | 'remove';
  /** When its VM dies with its node, or by itself: report it as `lost`, or go back to its last capture, paused. */
  onLoss: 'report' | 'roll-back';
  /** It is removed once it has been paused so long. Without it, the node's setting holds. */
  pausedTtlMs?: number | undefined;
  /** Whether `Orchestrator.reach` wakes it. */
  autoResume: boolean;
  metadata: Record<string, string>;
  /** Added to the environment of every command. */
  env: Record<string, string>;
  network: EgressRules;
  /** Those that it has of its own. 0.1.0 drops them. */
  limits?: Limits | undefined;
  /** Kept for the API's own options, and never read here. */
  extras: Record<string, string | number | boolean>;
}

export interface CreateOptions extends Partial<SandboxPolicy>, Partial<MachineSize> {
  /** A name, `name:tag` or snapshot id. One without memory is booted. */
  template: string;
  /** Starts in the template's place. The caller keeps it from prune. */
  snapshot?: SnapshotRecord;
  ttlMs?: number;
  /** Whether a full node waits `ROOM_WAIT_MS` before it refuses. */
  waitsForRoom?: boolean;
  /** False boots from the disk even when the snapshot has memory. */
  memory?: boolean;
}

export interface PauseOptions {
  /** False keeps files only. */
  memory?: boolean;
  /** Returns only once the pause is committed. */
  wait?: boolean;
}

export interface ResumeOptions {
  /** Defaults to the TTL of its last start. On a running sandbox it only ever moves the end later. */
  ttlMs?: number;
  /** False ignores the saved memory and boots. */
  memory?: boolean;
}

export interface SnapshotOptions {
  /** A snapshot with no name would last only as long as its sandbox. */
  name: RefName;
  memory?: boolean;
  labels?: Record<string, string>;
}

export interface SandboxInfo extends SandboxPolicy {
  /** 20 lower-case letters and digits. */
  id: string;
  /** The state before a change shows until that change is done. */
  state: 'running' | 'paused' | 'lost';
  /** Grows with every change, on whichever node. */
  revision: number;
  /** The owner. It is null once a node has drained. */
  node: string | null;
  /** The template as its creator wrote it, and the id that this meant. */
  template: string;
  templateId: string;
  forkedFrom?: string;
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
  createdMs: number;
  /** The last start or resume. */
  startedMs: number;
  ttlMs: number;
  /** When the TTL ends, or when the sandbox stopped. */
  endMs: number;
  /** When `pausedTtlMs` was last set, which starts its time again. */
  pausedTtlSetMs?: number | undefined;
  /** Secrets, for the guest's agent and for its private ports. Each child gets its own. */
  tokens: { access: string; traffic: string };
  /** What a resume or a roll-back starts from. `captured` is on its node only. */
  checkpoint: { id: string; state: 'captured' | 'committed' };
  /** Set for good once its VM has died: the last time that happened, and why. */
  loss?: { atMs: number; reason: string };
}

export type ForkResult = { sandbox: SandboxInfo } | { error: SnapyardError };

/** Sizes are in bytes. */
export interface MetricSample {
  atMs: number;
  cpuCount: number;
  cpuUsedPercent: number;
  memoryUsed: number;
  memoryTotal: number;
  memoryCache: number;
  diskUsed: number;
  diskTotal: number;
}

export interface TimingEvent {
  operation: 'create' | 'resume' | 'capture' | 'commit';
  /** Absent from a commit, which may serve several sandboxes. */
  sandboxId?: string;
  totalMs: number;
  /**
   * A start has `prepare`, `vmm` and `agent`, and beside those `store` and `faults`.
   * A capture has `stopped`, `vmm` and `serve`; `stopped` overlaps `vmm`.
   * A commit has `store` and `publish`.
   */
  phaseMs: Record<string, number>;
}

export interface MemoryFigures {
  /** What running sandboxes' VMMs have of their own. The page cache that they share is not in it. */
  usedMemoryBytes: number;
  /** What counts against `maxMemoryBytes`. */
  countedMemoryBytes: number;
  availableMemoryBytes: number;
  isShortOfMemory: boolean;
  /** Since the start: what guests gave back when they were asked, and the sandboxes that were paused to free memory. */
  reclaimedBytes: number;
  memoryPauses: number;
}

export interface NodeUsage extends MemoryFigures {
  running: number;
  paused: number;
  lost: number;
  pendingCommits: number;
  /** Guest memory that is promised, and the most that may be. */
  memoryBytes: number;
  maxMemoryBytes: number;
  maxSandboxes: number;
  isDraining: boolean;
  /** Whether the state directory is full, and how much more of it guests may fill. */
  isDiskFull: boolean;
  spareBytes: number;
}
