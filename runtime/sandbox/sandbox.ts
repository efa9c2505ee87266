import type { LRUCache } from 'lru-cache';
import { abortable, type Cleanup, errorMessage, log, logFailure, type SnapyardError } from '../../core/index.js';
import type { RecordName, SandboxRecord, SnapshotRecord } from '../../formats/index.js';
import type { SandboxCell } from '../../repository/index.js';
import type { Committer } from '../machine/committer.js';
import type { Host } from '../machine/host.js';
import type { Machine } from '../machine/machine.js';
import type { ServedSnapshot } from '../machine/served-snapshot.js';
import type { Capacity } from './capacity.js';
import { Checkpoint } from './checkpoint.js';
import type { CommitQueue } from './commit-queue.js';
import { MetricHistory } from './metrics.js';
import type { FaultListener } from './outages.js';
import { type LocalState, type RecordContext, RecordWriter } from './record-writer.js';
import { checkTransition, nodeDraining, type State, sandboxLost, sandboxNotFound, sandboxPaused } from './states.js';
import { afterLoss, describeSandbox, expiryOf, type SandboxData, timesFromNow } from './stored.js';
import { MAX_TTL_MS, type SandboxInfo, type TimingEvent } from './types.js';

/** What the sandboxes of one node share. `signal` aborts when the node stops. */
export interface NodeContext extends RecordContext {
  host: Host;
  capacity: Capacity;
  commits: CommitQueue;
  committer: Committer;
  /** What each name or id meant when it was last started here. */
  templates: LRUCache<string, SnapshotRecord>;
  sandboxes: Map<string, Sandbox>;
  failed: Promise<SnapyardError>;
  onTiming(event: TimingEvent): void;
  onTtlEnded(sandbox: Sandbox): void;
}

/** One sandbox's state, and the queue in which its operations run one at a time. */
export class Sandbox {
  readonly id: string;
  readonly writer: RecordWriter;
  readonly checkpoint: Checkpoint;
  readonly metrics = new MetricHistory();
  ending: LocalState['ending'];
  /** Its removal waits for the store, and is called off if that does not answer. */
  isRemovalInDoubt = false;
  /** The blank that a start under way restores, which its record must pin before the machine does. */
  blank: RecordName | undefined;
  /** Calls that are under way. */
  callers = 0;
  /** When it last started, or was reached for a command, a file or a port. */
  reachedAtMs = 0;
  /** Of its last start or capture. */
  lastTiming: TimingEvent | undefined;
  #state: State;
  #data: SandboxData;
  #running: { machine: Machine; resources: Cleanup } | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  #interruption = new AbortController();
  readonly #cancellation = new AbortController();
  #ttlTimer: NodeJS.Timeout | undefined;

  /** Without `found`, its record in the repository, it is new. */
  constructor(
    cell: SandboxCell,
    readonly node: NodeContext,
    data: SandboxData,
    { found, checkpoint }: { found?: SandboxRecord; checkpoint?: ServedSnapshot },
  ) {
    this.id = cell.id;
    this.#state = found ? data.state : 'starting';
    this.#data = found?.owner === node.folder.nodeId ? data : { ...data, takenAt: found ? data.revision + 1 : 0 };
    this.checkpoint = new Checkpoint(node.host, data.committed, checkpoint);
    this.writer = new RecordWriter(
      cell,
      node,
      found,
      () => this.#localState(),
      (reason) => this.#leave(reason),
    );
    node.sandboxes.set(this.id, this);
    this.armTtl();
  }

  get state(): State {
    return this.#state;
  }

  get data(): SandboxData {
    return { ...this.#data, committed: this.checkpoint.committed };
  }

  /** As in `info`, at less cost. */
  get shown(): Readonly<Pick<SandboxInfo, 'state' | 'startedMs'>> {
    return this.#data;
  }

  get info(): SandboxInfo {
    const { data, writer } = this;
    // A commit counts only once the record pins it: until then no other node could find it.
    const unpublishedId = writer.pins(data.committed) ? undefined : data.committed.id;
    const info = describeSandbox(this.id, writer.owner, data, this.checkpoint.captureId ?? unpublishedId);
    return { ...info, pausedTtlMs: data.pausedTtlMs ?? this.node.host.settings.pausedTtl };
  }

  /** When its time ends, of running or of being paused. */
  get deadlineMs(): number | undefined {
    return this.#running ? this.#data.endMs : expiryOf(this.#data, this.node.host.settings.pausedTtl);
  }

  get isRemoved(): boolean {
    return this.ending === 'remove' && !this.isRemovalInDoubt;
  }

  get machine(): Machine | undefined {
    return this.#running?.machine;
  }

  /** Ends a start, or a wait for the guest or the store: when the sandbox is being removed, is no longer this node's, or the node stops. */
  get signal(): AbortSignal {
    return AbortSignal.any([this.#interruption.signal, this.#cancellation.signal]);
  }

  enqueue<T>(operation: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(async () => {
      const { signal } = this.#interruption;
      signal.throwIfAborted();
      // What an interrupted operation fails with is only an effect.
      return operation().catch((error: unknown) => Promise.reject(signal.reason ?? error));
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  /** Cuts short what is queued, so that a guest which hangs cannot keep `operation` from its turn. */
  preempt(operation: () => Promise<void>): Promise<void> {
    const interruption = this.#interruption;
    interruption.abort(sandboxNotFound(this.id));
    this.#killMachine();
    const result = this.#queue.then(operation).catch((error: unknown) => {
      if (this.node.sandboxes.has(this.id) && !this.ending) this.#interruption = new AbortController();
      throw error;
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  cancelWaits(): void {
    this.#cancellation.abort(nodeDraining());
  }

  idle(): Promise<unknown> {
    return this.#queue;
  }

  enter(state: State): void {
    checkTransition(this.id, this.#state, state);
    this.#state = state;
  }

  /** Changes the data, and notes it. The caller chooses how the record follows. */
  change(fields: Partial<SandboxData> = {}): void {
    this.#data = { ...this.#data, ...fields, revision: this.#data.revision + 1 };
    this.writer.note();
    this.armTtl();
  }

  /** Writes the record now. A store that never answers does not keep a removal or a stop waiting behind this. */
  writeRecord(): Promise<void> {
    return abortable(this.writer.write(), this.signal);
  }

  /** Lets the record follow in the background, and then takes a checkpoint at rest off the mount. */
  publish(onFault?: FaultListener): Promise<void> {
    const published = this.writer.catchUp(onFault);
    const rest = async (): Promise<void> => {
      if (!this.#running && this.info.checkpoint.state === 'committed') await this.checkpoint.moveTo(undefined);
    };
    published.then(() => this.enqueue(rest)).catch(this.#logFailure);
    return published;
  }

  armTtl(leastDelayMs = 0): void {
    clearTimeout(this.#ttlTimer);
    const { deadlineMs } = this;
    if (deadlineMs === undefined || this.ending === 'remove') return;
    if (this.node.signal.aborted || this.node.sandboxes.get(this.id) !== this) return;
    const delayMs = Math.min(MAX_TTL_MS, Math.max(leastDelayMs, deadlineMs - Date.now()));
    this.#ttlTimer = setTimeout(() => this.node.onTtlEnded(this), delayMs).unref();
  }

  /** The machine, or the reason why there is none. */
  requireMachine(): Machine {
    this.refuseIfLost();
    if (this.#running) return this.#running.machine;
    throw sandboxPaused(this.id);
  }

  refuseIfLost(): void {
    if (this.#state === 'lost') throw sandboxLost(this.id, this.#data.loss?.reason, this.info.checkpoint.id);
  }

  reportTiming(operation: TimingEvent['operation'], sinceMs: number, phaseMs: TimingEvent['phaseMs']): void {
    this.lastTiming = { operation, sandboxId: this.id, totalMs: performance.now() - sinceMs, phaseMs: { ...phaseMs } };
    this.node.onTiming(this.lastTiming);
  }

  /** The last step of a start. `resources` holds the machine and its room on the node, until `detach`. */
  run(machine: Machine, resources: Cleanup): void {
    this.#running = { machine, resources };
    this.blank = undefined;
    this.reachedAtMs = performance.now();
    this.enter('running');
    // The record has the times of the start's beginning, and that difference is not worth a write.
    this.#data = { ...this.#data, ...timesFromNow(this.#data.ttlMs) };
    this.armTtl();
    void this.publish();
    void machine.ended.then((cause) => cause && this.enqueue(() => this.#lose(machine, cause)).catch(this.#logFailure));
  }

  async detach(): Promise<void> {
    const running = this.#running;
    this.#running = undefined;
    clearTimeout(this.#ttlTimer);
    this.metrics.stop();
    await running?.resources[Symbol.asyncDispose]().catch((error: unknown) =>
      log.warn(`Sandbox ${this.id} has left something behind: ${errorMessage(error)}`),
    );
  }

  /** `detach` follows, and reports a failure. */
  #killMachine(): void {
    void this.machine?.[Symbol.asyncDispose]().catch(() => {});
  }

  /** For work that nobody waits for. It is in order that it fails once the sandbox has gone or the node stops. */
  readonly #logFailure = (error: unknown): void => {
    const isExpected = this.#interruption.signal.aborted || this.node.signal.aborted;
    log[isExpected ? 'debug' : 'warn'](`Sandbox ${this.id}: ${errorMessage(error)}`);
  };

  async #lose(machine: Machine, cause: SnapyardError): Promise<void> {
    if (this.machine !== machine) return;
    log.warn(`Sandbox ${this.id} has lost its VM. ${cause.message}`);
    await this.detach();
    const fields = afterLoss(this.#data, cause.message);
    this.enter(fields.state);
    this.change(fields);
    void this.publish();
  }

  /** Whether its record must change now that this snapshot is committed. */
  dependsOn(snapshotId: string): boolean {
    return this.#dependencies.some(({ id }) => id === snapshotId);
  }

  get #dependencies(): RecordName[] {
    return [...this.checkpoint.dependencies, ...(this.machine?.dependencies ?? (this.blank ? [this.blank] : []))];
  }

  #localState(): LocalState {
    const { data, ending } = this;
    const { captureId } = this.checkpoint;
    // A commit's parents are needed only to store it again or to run from its local files, which its pin ends.
    const isAtRest = data.state !== 'running' && captureId === undefined && !this.machine;
    return { data, pins: isAtRest ? [data.committed] : this.#dependencies, ending, captureId };
  }

  #leave(reason: unknown): void {
    if (this.machine && !this.ending) log.warn(`A VM is stopped. ${errorMessage(reason)}`);
    this.node.sandboxes.delete(this.id);
    this.#interruption.abort(reason);
    this.#killMachine();
    this.#queue = this.#queue.then(async () => {
      await this.detach();
      if (this.#state !== 'gone') this.enter('gone');
      await this.checkpoint.moveTo(undefined).catch(logFailure(`Sandbox ${this.id} has left its checkpoint behind`));
    });
  }
}
