import type { NodeStorage } from '../../cache/index.js';
import { abortable, Cleanup, forEachConcurrent, type SnapyardError } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { listSandboxIds, type Repository } from '../../repository/index.js';
import type { BlockStats } from '../block/service.js';
import type { VmmIdentity } from '../drivers/identity.js';
import type { Machine } from '../machine/machine.js';
import { parseEgressRules } from '../network/egress-policy.js';
import type { EgressRules } from '../network/guest-network.js';
import { checkForkCount, fork } from './fork.js';
import { MemoryWatch } from './memory-watch.js';
import { checkPausedTtl, checkTtl } from './new-sandbox.js';
import { adopt, describeAnywhere, isVisible, take, withSandbox } from './ownership.js';
import { pause } from './pause.js';
import { readRecords } from './records.js';
import { remove } from './remove.js';
import type { NodeContext, Sandbox } from './sandbox.js';
import { drain } from './shutdown.js';
import { snapshot } from './snapshot.js';
import { checkCreate, create, type PlannedCreate, resume } from './start.js';
import { type OrchestratorOptions, startUp } from './start-up.js';
import { sandboxNotFound } from './states.js';
import { describeSandbox, type SandboxData } from './stored.js';
import { setTtl } from './ttl.js';
import {
  type CreateOptions,
  DEFAULT_TTL_MS,
  type ForkResult,
  type MetricSample,
  type NodeUsage,
  type PauseOptions,
  type ResumeOptions,
  type SandboxInfo,
  type SnapshotOptions,
  type TimingEvent,
} from './types.js';

export interface Outcome {
  sandbox: SandboxInfo;
  /** False when it was in that state already. */
  changed: boolean;
}

/**
 * The sandboxes of one node. Calls on one sandbox run in turn. A call's `signal` ends the waiting, but what
 * has begun goes on, except for the start of a new sandbox. Disposing of it pauses every sandbox,
 * and throws `sandboxes-not-paused` if any could not be.
 */
export class Orchestrator implements AsyncDisposable {
  readonly id: string;
  readonly repository: Repository;
  /** Resolves if somebody unmounts the mount, or another daemon has taken the id. Nothing can start after that, so it should exit. */
  readonly failed: Promise<SnapyardError>;

  private constructor(
    private readonly node: NodeContext,
    readonly identity: VmmIdentity,
    private readonly memory: MemoryWatch,
    private readonly cleanup: Cleanup,
  ) {
    this.id = node.folder.nodeId;
    this.repository = node.repository;
    this.failed = node.failed;
  }

  static async open(
    storage: NodeStorage,
    options: OrchestratorOptions = {},
    signal?: AbortSignal,
  ): Promise<Orchestrator> {
    await using cleanup = new Cleanup();
    const node = await startUp(storage, options, cleanup, signal);
    const { identity } = await node.host.driver();
    const memory = new MemoryWatch(node);
    cleanup.defer(() => memory[Symbol.dispose]());
    return new Orchestrator(node, identity, memory, cleanup.move());
  }

  create(options: CreateOptions, signal?: AbortSignal): Promise<SandboxInfo> {
    return create(this.node, options, signal);
  }

  checkCreate(options: PlannedCreate, record?: SnapshotRecord): Promise<void> {
    return checkCreate(this.node, options, record);
  }

  /** Any node's sandbox. */
  get(id: string, signal?: AbortSignal): Promise<SandboxInfo> {
    return describeAnywhere(this.node, id, signal);
  }

  /** This node's. One that another node has just taken may linger, with a lower `revision` than that node shows. */
  list(): SandboxInfo[] {
    return [...this.node.sandboxes.values()].filter(isVisible).map(({ info }) => info);
  }

  /** True while it hands its sandboxes over, or has yet to find them all after its start. */
  get mayListTooFew(): boolean {
    return this.node.capacity.isDraining || !this.node.folder.owned.isComplete;
  }

  /** As `list`, in the order of their starts. Only those that are taken cost much. */
  *listByStart(order: 'asc' | 'desc'): Generator<SandboxInfo> {
    const sorted = [...this.node.sandboxes.values()].filter(isVisible);
    sorted.sort((a, b) => a.shown.startedMs - b.shown.startedMs || (a.id < b.id ? -1 : 1));
    for (const { info } of order === 'asc' ? sorted : sorted.reverse()) yield info;
  }

  /** Those of these that are this node's, with no request. */
  listAmong(ids: readonly string[]): SandboxInfo[] {
    return ids
      .flatMap((id) => this.node.sandboxes.get(id) ?? [])
      .filter(isVisible)
      .map(({ info }) => info);
  }

  /** The sandboxes that no node has. It reads every record. */
  async listReleased(signal?: AbortSignal): Promise<SandboxInfo[]> {
    const { repository } = this;
    const records = await readRecords(
      repository,
      listSandboxIds(repository, signal),
      ({ owner }) => owner === null,
      signal,
    );
    return [...records].flatMap(([id, found]) => (found ? [describeSandbox(id, null, found.data)] : []));
  }

  /** Of its last start or capture on this node. */
  timingOf(id: string): TimingEvent | undefined {
    return this.node.sandboxes.get(id)?.lastTiming;
  }

  async pause(id: string, { memory, wait }: PauseOptions = {}, signal?: AbortSignal): Promise<Outcome> {
    return this.#call(id, signal, async (sandbox) => {
      const changed = await sandbox.enqueue(() => pause(sandbox, memory));
      const { checkpoint } = sandbox.info;
      if (wait && checkpoint.state === 'captured') {
        await this.node.commits.outcomeOf(checkpoint.id);
        await sandbox.writer.outcome();
        sandbox.writer.throwIfRefused();
      }
      return { changed, sandbox: sandbox.info };
    });
  }

  /** It also takes over a committed pause of another node. */
  async resume(id: string, options: ResumeOptions = {}, signal?: AbortSignal): Promise<Outcome> {
    const ttlMs = options.ttlMs === undefined ? undefined : checkTtl(options.ttlMs);
    const sinceMs = performance.now();
    const use = (sandbox: Sandbox): Promise<Outcome> =>
      sandbox.enqueue(async () => ({
        changed: await resume(sandbox, { ...options, ttlMs }, sinceMs),
        sandbox: sandbox.info,
      }));
    return abortable(withSandbox(this.node, id, use, { writesIfPaused: true }), signal);
  }

  snapshot(id: string, options: SnapshotOptions, signal?: AbortSignal): Promise<SnapshotRecord> {
    return this.#call(id, signal, (sandbox) => snapshot(sandbox, options));
  }

  async fork(id: string, options: { count?: number; ttlMs?: number }, signal?: AbortSignal): Promise<ForkResult[]> {
    const { count = 1, ttlMs = DEFAULT_TTL_MS } = options;
    checkForkCount(count);
    const childTtlMs = checkTtl(ttlMs);
    return this.#call(id, signal, (sandbox) => fork(sandbox, count, childTtlMs, signal));
  }

  remove(id: string, signal?: AbortSignal): Promise<void> {
    const use = async (sandbox: Sandbox): Promise<void> => {
      await sandbox.preempt(() => remove(sandbox));
      await sandbox.idle();
      if (sandbox.writer.wasGone) throw sandboxNotFound(id);
    };
    return abortable(withSandbox(this.node, id, use, { writesIfPaused: true }), signal);
  }

  /** The TTL ends this long from now, which may be sooner than before. */
  async setTtl(id: string, ttlMs: number, signal?: AbortSignal): Promise<void> {
    const checkedMs = checkTtl(ttlMs);
    return this.#queued(id, signal, async (sandbox) => setTtl(sandbox, checkedMs));
  }

  setNetwork(id: string, network: EgressRules, signal?: AbortSignal): Promise<void> {
    return this.#queued(id, signal, async (sandbox) => {
      sandbox.refuseIfLost();
      parseEgressRules(network);
      await sandbox.machine?.network.setRules(network);
      await changePolicy(sandbox, { network });
    });
  }

  /** Its time starts again now. Undefined leaves it to the node's setting. */
  async setPausedTtl(id: string, ttlMs: number | undefined, signal?: AbortSignal): Promise<void> {
    const pausedTtlMs = checkPausedTtl(ttlMs);
    return this.#queued(id, signal, (sandbox) => changePolicy(sandbox, { pausedTtlMs, pausedTtlSetMs: Date.now() }));
  }

  metrics(id: string, range: { fromMs?: number; toMs?: number } = {}, signal?: AbortSignal): Promise<MetricSample[]> {
    const { fromMs = 0, toMs = Infinity } = range;
    return this.#call(id, signal, async ({ machine, metrics }) => {
      if (machine) await metrics.watch(machine.agent);
      return metrics.samples.filter(({ atMs }) => atMs >= fromMs && atMs <= toMs);
    });
  }

  /** The running VM, for commands, files and ports. It wakes a sandbox that asked for that. Do not keep it. */
  reach(id: string, signal?: AbortSignal): Promise<Machine> {
    return this.#call(id, signal, async (sandbox) => {
      sandbox.reachedAtMs = performance.now();
      if (sandbox.state === 'running' || sandbox.state === 'capturing') return sandbox.requireMachine();
      return sandbox.enqueue(async () => {
        // A short TTL would pause it again before the request that woke it was served.
        const ttlMs = Math.max(sandbox.data.ttlMs, DEFAULT_TTL_MS);
        if (sandbox.state === 'paused' && sandbox.data.autoResume) await resume(sandbox, { ttlMs });
        return sandbox.requireMachine();
      });
    });
  }

  /** Takes a sandbox from a node that is dead. One that was running there is lost or rolled back, as it chose. */
  adopt(id: string, { from }: { from?: string | null } = {}, signal?: AbortSignal): Promise<SandboxInfo> {
    return abortable(adopt(this.node, id, from), signal);
  }

  /** Takes a sandbox that is at rest, without starting it. */
  take(id: string, signal?: AbortSignal): Promise<SandboxInfo> {
    return abortable(take(this.node, id), signal);
  }

  /** Reads the records of these sandboxes now, and lets go of those that another node has taken. */
  verify(ids: readonly string[]): Promise<void> {
    return forEachConcurrent(ids, 16, async (id) => this.node.sandboxes.get(id)?.writer.verify(this.node.signal));
  }

  hasRoomFor(memoryBytes: number): boolean {
    return this.node.capacity.hasRoom(memoryBytes);
  }

  /** Refuses new sandboxes for good, and pauses, commits and releases all that it has. It throws if any has to stay. */
  drain(signal?: AbortSignal): Promise<void> {
    return abortable(drain(this.node), signal);
  }

  /** The part of `usage` whose cost does not grow with the sandboxes. */
  fitness(): Pick<NodeUsage, 'isDraining' | 'isDiskFull'> {
    const { isDraining, space } = this.node.capacity;
    return { isDraining, isDiskFull: space.isFull };
  }

  usage(): NodeUsage {
    const { memoryBytes, maxMemoryBytes, maxSandboxes, space } = this.node.capacity;
    const counts = { running: 0, paused: 0, lost: 0 };
    for (const sandbox of this.node.sandboxes.values()) if (isVisible(sandbox)) counts[sandbox.shown.state]++;
    const pendingCommits = this.node.commits.pending;
    return {
      ...counts,
      pendingCommits,
      memoryBytes,
      maxMemoryBytes,
      maxSandboxes,
      ...this.fitness(),
      ...this.memory.figures,
      spareBytes: space.spareBytes,
    };
  }

  /** Bytes served to guests, and the cache's hits and bytes by source. */
  async readStats(): Promise<BlockStats & { takeovers: number }> {
    const { mount } = this.node.host;
    return { ...(await mount.call('stats')), takeovers: mount.takeovers };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.cleanup[Symbol.asyncDispose]();
  }

  #call<T>(id: string, signal: AbortSignal | undefined, use: (sandbox: Sandbox) => Promise<T>): Promise<T> {
    return abortable(withSandbox(this.node, id, use), signal);
  }

  #queued<T>(id: string, signal: AbortSignal | undefined, use: (sandbox: Sandbox) => Promise<T>): Promise<T> {
    return this.#call(id, signal, (sandbox) => sandbox.enqueue(() => use(sandbox)));
  }
}

async function changePolicy(sandbox: Sandbox, fields: Partial<SandboxData>): Promise<void> {
  sandbox.change(fields);
  const isShared = sandbox.writer.mayBeTaken;
  void sandbox.publish();
  if (isShared) await sandbox.writeRecord();
}
