// The public types. They stand apart from the internal ones, so that those can change while these are kept.
/// <reference lib="esnext.disposable" preserve="true" />
import type { FileMethods } from './file-types.js';

/** Each overrides the environment and the settings file, as the flag of the same name does. */
export interface SnapyardOptions {
  /** As SNAPYARD_HOME. */
  home?: string;
  config?: string;
  /** A folder, or `s3://bucket/prefix`. */
  repo?: string;
  cacheDir?: string;
  /** Bytes, or a size like `20G`. */
  cacheSize?: number | string;
  s3Endpoint?: string;
  s3Region?: string;
  vmm?: 'firecracker' | 'qemu';
  kernel?: string;
}

export interface CallOptions {
  signal?: AbortSignal;
  /** `done` and `total` count bytes unless `unit` says otherwise. */
  onProgress?: (progress: { phase: string; done: number; total?: number; unit?: string; remainingMs?: number }) => void;
}

export interface NamedSnapshot {
  id: string;
  name: string;
  tag: string;
}

export interface ListedSnapshot extends NamedSnapshot {
  createdAt: string;
  labels: Record<string, string>;
  pinned: boolean;
}

export interface SnapshotInfo {
  id: string;
  parent: string | null;
  createdAt: string;
  labels: Record<string, string>;
  parts: Record<string, { size: number }>;
}

export interface BuildOptions extends CallOptions {
  /** `NAME[:TAG]`. */
  name: string;
  /** With it, the source is the Dockerfile's context. */
  dockerfile?: string;
  buildArgs?: Record<string, string>;
  /** For `RUN --mount=type=secret`, by id. */
  secrets?: Record<string, string | Uint8Array>;
  /** False stops at the disk. */
  boot?: boolean;
  /** Such as `linux/amd64`. */
  platform?: string;
  diskBytes?: number;
  cpus?: number;
  memoryBytes?: number;
  /** A program of the image that every boot makes process 1. */
  init?: string;
  /** Has every boot start the image's ENTRYPOINT and CMD. */
  startEntrypoint?: boolean;
  startCommand?: string;
  readyCommand?: string;
  labels?: Record<string, string>;
}

export interface BuildListOptions extends Omit<BuildOptions, 'name' | 'dockerfile' | 'buildArgs' | 'secrets'> {
  /** How many are built at once. By default, 4. */
  jobs?: number;
  /** Leaves every name that exists, without asking whether its image has changed. */
  skipExisting?: boolean;
}

/** It has `id` or `error`. */
export interface BuildListResult {
  source: string;
  name: string;
  tag: string;
  id?: string;
  /** It was built already. */
  unchanged?: boolean;
  error?: string;
  errorCode?: string;
}

export interface PartFiles {
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
}

export interface ImportOptions extends PartFiles, CallOptions {
  name: string;
  parent?: string;
  /** The memory file is a Firecracker diff over the parent's. */
  diff?: boolean;
  labels?: Record<string, string>;
}

export interface ReadOptions {
  offset?: number;
  length?: number;
  signal?: AbortSignal;
}

export interface Mounted extends AsyncDisposable {
  directory: string;
  unmount(): Promise<void>;
}

export interface RunOptions extends CallOptions {
  env?: Record<string, string>;
  user?: string;
  cwd?: string;
  /** False cuts the guest off from the outside. */
  internet?: boolean;
  /** Boots even a snapshot that has memory. Only a boot can have another size than its snapshot. */
  boot?: boolean;
  cpus?: number;
  memoryBytes?: number;
  diskBytes?: number;
  /** The disks of other snapshots, each mounted at its path. */
  drives?: Array<{ ref: string; path: string; readOnly?: boolean }>;
}

export interface RunResult {
  status: number;
  stdout: string;
  stderr: string;
  /** Set when the command was killed because the guest ran out of memory. */
  outOfMemory?: true;
}

export interface CheckOptions extends CallOptions {
  readData?: boolean;
}

export interface CheckResult {
  /** The ids of the snapshots that damage affects. */
  damaged: string[];
  /** Empty when all is well. */
  objects: Array<{ key: string; problem: string }>;
}

export interface PruneOptions extends CallOptions {
  dryRun?: boolean;
  graceMs?: number;
  keepLast?: number;
  olderThanMs?: number;
  match?: string;
  /** Each is `KEY` or `KEY=VALUE`. */
  labels?: string[];
  maxDurationMs?: number;
  maxBytes?: number;
}

export interface PruneResult {
  reclaimedBytes: number;
  droppedNames: NamedSnapshot[];
  /** What the grace period keeps, and when the last of it can be taken. */
  youngBytes: number;
  youngUntil: string | null;
  /** False when the budget ended the run. The next one carries on. */
  finished: boolean;
}

/** It needs `match`, `labels` or both. */
export interface RemoveOptions extends CallOptions {
  match?: string;
  /** Each is `KEY` or `KEY=VALUE`. */
  labels?: string[];
  dryRun?: boolean;
}

export interface RemoveResult {
  removed: Array<{ name: string; tag: string }>;
  /** Those that matched, and stay because they are pinned. */
  pinned: Array<{ name: string; tag: string }>;
}

export interface UsageOptions extends CallOptions {
  pattern?: string;
  byName?: boolean;
  /** Only the names that free the most. */
  limit?: number;
}

export interface UsageResult {
  snapshots: number;
  logicalBytes: number;
  storedBytes: number;
  sharedBytes: number;
  reclaimableBytes: number;
  /** Such as `names`, `sandboxes` and `buildCache`. They add up to `storedBytes`. */
  owners: Array<{ owner: string; storedBytes: number }>;
  names: Array<{ name: string; tag: string | null; logicalBytes: number; freedBytes: number }>;
}

/** The commands of the same names. A `ref` is `name`, `name:tag` or an id. Failures are SnapyardErrors. */
export interface Snapyard extends AsyncDisposable, FileMethods {
  build(source: string, options: BuildOptions): Promise<NamedSnapshot>;
  /** As `build --list`. The results are in the same order, and an image that fails is one of them. */
  buildList(
    images: ReadonlyArray<{ source: string; name: string }>,
    options?: BuildListOptions,
  ): Promise<BuildListResult[]>;
  import(options: ImportOptions): Promise<NamedSnapshot>;
  export(ref: string, options: PartFiles & CallOptions): Promise<void>;
  /** The bytes of a part, fetched as they are consumed. */
  cat(ref: string, part: string, options?: ReadOptions): AsyncIterable<Uint8Array>;
  mount(ref: string, directory: string): Promise<Mounted>;
  /** Restores a snapshot, or boots one that has no memory or an image, runs one command, and discards the VM. */
  run(ref: string | { image: string }, argv: readonly string[], options?: RunOptions): Promise<RunResult>;
  ls(pattern?: string): Promise<ListedSnapshot[]>;
  inspect(ref: string): Promise<SnapshotInfo>;
  tag(ref: string, name: string): Promise<NamedSnapshot>;
  rm(...refs: string[]): Promise<void>;
  /** As `rm --match` and `rm --label`. */
  rmMatching(options: RemoveOptions): Promise<RemoveResult>;
  du(options?: UsageOptions): Promise<UsageResult>;
  check(options?: CheckOptions): Promise<CheckResult>;
  prune(options?: PruneOptions): Promise<PruneResult>;
  close(): Promise<void>;
}
