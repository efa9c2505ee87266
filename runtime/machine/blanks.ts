// A blank is the snapshot of a guest whose kernel and agent are up, and which has mounted nothing yet.
import { LRUCache } from 'lru-cache';
import {
  abortable,
  Cleanup,
  eitherSignal,
  errorCode,
  errorMessage,
  ignoring,
  isKind,
  linkedAbort,
  log,
  logFailure,
  present,
  type RefName,
  sharedWork,
  toSnapyardError,
  type WorkOptions,
} from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import {
  BLANKS,
  checkSpared,
  checkWritable,
  hasBeenUsed,
  listRefs,
  loadRecord,
  noteUse,
  type Ref,
  readRef,
  removeName,
  removeReferences,
  tagSnapshot,
} from '../../repository/index.js';
import type { MachineSize } from '../drivers/driver.js';
import { kernelDigest } from '../kernel/boot-files.js';
import { ANY_KERNEL, blankName, nodeKernelKey, storedKernelKey } from './blank-names.js';
import { bootKernel, type Snapshot } from './boot.js';
import type { Host } from './host.js';
import { recordHotSet, tryMachine } from './hot-set.js';
import type { Machine } from './machine.js';
import { ServedSnapshot } from './served-snapshot.js';
import { lockWork } from './work-lock.js';

/** Sizes that are powers of two are few. Any other gets a blank only while the repository has fewer than this. */
const MAX_ODD_BLANKS = 8;
const REMEMBERED = { max: 32, ttl: 3_600_000 };
const RETRY_AFTER_MS = 60_000;
const MAX_TRIAL_MS = 120_000;

export interface BlankRequest {
  size: MachineSize;
  /** The snapshot whose kernel it runs. Otherwise that is the node's. */
  kernelOf: Snapshot | undefined;
  /** False also leaves the names of blanks as they are. */
  mayMake: boolean;
  /** What `kernelOf` and `tryOut` read, which must stay served if the caller leaves. */
  source: ServedSnapshot | undefined;
  /** Starts a disk behind a new blank, to learn which of its pages that takes. */
  tryOut(blank: ServedSnapshot, work: WorkOptions): Promise<Machine>;
}

/** Finds the repository's blank for a kind of guest, and makes it on first use. */
export class Blanks implements AsyncDisposable {
  /** By tag. False where none could be had a moment ago. */
  readonly #known = new LRUCache<string, SnapshotRecord | false>(REMEMBERED);
  readonly #obtaining = new Map<string, Promise<SnapshotRecord | undefined>>();
  readonly #discardedIds = new Set<string>();
  readonly #stop = linkedAbort();
  #mayWrite = false;

  constructor(private readonly host: Host) {}

  /** `start` gets no blank where none can be had. It runs again, with a new one, if the first was damaged or pruned. */
  async use<T>(
    request: BlankRequest,
    work: WorkOptions,
    start: (blank: SnapshotRecord | undefined) => Promise<T>,
  ): Promise<T> {
    this.#mayWrite ||= request.mayMake;
    const blank = await this.#obtain(request, work);
    try {
      return await start(blank);
    } catch (error) {
      if (blank && isKind(error, 'not-found') && (await this.#isPruned(blank, work))) await this.discard(blank);
      if (!blank || !this.#discardedIds.has(blank.id)) throw error;
      return start(await this.#obtain(request, work));
    }
  }

  /** Takes its names away, so that no node uses it again. */
  async discard({ id }: SnapshotRecord): Promise<void> {
    if (this.#discardedIds.has(id)) return;
    this.#discardedIds.add(id);
    for (const [tag, known] of [...this.#known.entries()]) if (known && known.id === id) this.#known.delete(tag);
    log.warn(`The blank ${id} cannot be read, so it is made again.`);
    if (!this.#mayWrite) return;
    const isIt = ({ record }: Ref): boolean => record.id === id;
    try {
      for await (const ref of this.#list())
        if (isIt(ref)) await removeName(this.host.repository, ref, isIt, this.#stop.signal);
    } catch (error) {
      log.debug('A blank has kept its name.', { reason: errorMessage(error) });
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop[Symbol.dispose]();
    await Promise.allSettled(this.#obtaining.values());
  }

  async #obtain(request: BlankRequest, { signal, onProgress }: WorkOptions): Promise<SnapshotRecord | undefined> {
    const work = { signal: this.#stop.signal, onProgress };
    const kernel = await this.#kernelOf(request, work);
    if (kernel === undefined) return undefined;
    const name = await this.#nameOf(request.size, kernel);
    const known = this.#known.get(name.tag);
    if (known !== undefined) return known || undefined;
    const obtaining = sharedWork(this.#obtaining, name.tag, async () => {
      await using held = new Cleanup();
      if (request.source) held.use(request.source.hold());
      const blank = await this.#findOrMake(name, request, work).catch(goWithout);
      this.#known.set(name.tag, blank ?? false, blank ? {} : { ttl: RETRY_AFTER_MS });
      return blank;
    });
    return abortable(obtaining, signal);
  }

  async #findOrMake(name: RefName, request: BlankRequest, work: WorkOptions): Promise<SnapshotRecord | undefined> {
    const { repository, settings } = this.host;
    const found = await this.#find(name);
    if (found || !request.mayMake || !(await this.#hasRoomFor(request.size))) return found;
    await checkWritable(repository, work.signal);
    // Odd sizes take turns, so that each counts the one before.
    const subject = isRound(request.size) ? name.tag : 'odd';
    await using _lock = await lockWork(`${repository.backend.location} ${subject}`, { ...settings, ...work });
    const madeMeanwhile = await this.#find(name);
    if (madeMeanwhile || !(await this.#hasRoomFor(request.size))) return madeMeanwhile;
    return await this.#make(name, request, work);
  }

  async #find(name: RefName): Promise<SnapshotRecord | undefined> {
    const { repository } = this.host;
    const { signal } = this.#stop;
    const ref = await readRef(repository, name, signal).catch(async (error: unknown) => {
      if (!isKind(error, 'damaged')) throw error;
      if (this.#mayWrite) await ignoring(['name-not-found'], removeReferences(repository, [name], signal));
      return undefined;
    });
    if (!ref || this.#discardedIds.has(ref.record.id)) return undefined;
    if (!this.#mayWrite) return ref.record;
    // A start needs only the ref's copy of the record, and a commit needs the record itself.
    void loadRecord(repository, ref.record, signal).catch(async (error: unknown) => {
      if (isKind(error, 'damaged')) await this.discard(ref.record);
    });
    await noteUse(repository, ref, signal).catch(logFailure('The use of a blank was not noted', 'debug'));
    return ref.record;
  }

  async #make(name: RefName, request: BlankRequest, work: WorkOptions): Promise<SnapshotRecord> {
    const { host } = this;
    const { size, kernelOf } = request;
    await using machine = await bootKernel(host, { size, kernelOf, network: { internet: false } }, work);
    machine.agent.close();
    await using capture = await machine.capture({ isLast: true });
    await machine[Symbol.asyncDispose]();

    // The one before it may have been damaged, and equal pages would lead to the same pack.
    const sharesNothing = await hasBeenUsed(host.repository, name, work.signal);
    // The disk is one caller's, and its faults must not cost the others their blank. What was read by then still counts.
    const tryOut = (blank: ServedSnapshot): Promise<void> => {
      const signal = eitherSignal(AbortSignal.timeout(MAX_TRIAL_MS), work.signal);
      return tryMachine(request.tryOut(blank, { signal }), signal).catch(
        logFailure("A blank's trial has failed", 'debug'),
      );
    };
    const beforePublish = (record: SnapshotRecord): Promise<void> => recordHotSet(host, record, tryOut, work);
    const record = await capture.commit({ origin: 'blank', names: [name], sharesNothing, beforePublish }, work);

    // Its sandboxes' snapshots know their kernel only by where it is stored.
    const kernels = [present(storedKernelKey(record))];
    if (!kernelOf) kernels.push(await kernelDigest(host.settings, work));
    // A kernel that 0.1.0 has fetched lacks its modules, and must not stand for one that is fetched now.
    if (!kernelOf && !host.settings.kernel && record.parts.modules) kernels.push(ANY_KERNEL);
    const names = await Promise.all(kernels.map((kernel) => this.#nameOf(size, kernel)));
    await tagSnapshot(
      host.repository,
      record,
      names.filter(({ tag }) => tag !== name.tag),
      work.signal,
    );
    return record;
  }

  async #hasRoomFor(size: MachineSize): Promise<boolean> {
    if (isRound(size)) return true;
    const oddIds = new Set<string>();
    for await (const { record } of this.#list())
      if (record.resources && !isRound(record.resources)) oddIds.add(record.id);
    return oddIds.size < MAX_ODD_BLANKS;
  }

  #list(): AsyncIterable<Ref> {
    return listRefs(this.host.repository, { name: BLANKS }, this.#stop.signal, () => {});
  }

  #isPruned(blank: SnapshotRecord, { signal }: WorkOptions): Promise<boolean> {
    return checkSpared(this.host.repository, blank, signal).then(
      () => false,
      (error: unknown) => isKind(error, 'not-found'),
    );
  }

  /** Undefined for a kernel that only a capture on this node has. */
  async #kernelOf({ kernelOf }: BlankRequest, work: WorkOptions): Promise<string | undefined> {
    if (!kernelOf) return nodeKernelKey(this.host.settings, work);
    const stored = kernelOf instanceof ServedSnapshot ? kernelOf.storedKernel : kernelOf;
    return stored && storedKernelKey(stored);
  }

  async #nameOf(size: MachineSize, kernel: string): Promise<RefName> {
    return blankName((await this.host.driver()).identity, size, kernel);
  }
}

function isRound({ cpus, memoryBytes }: MachineSize): boolean {
  return [cpus, memoryBytes].every((amount) => Number.isInteger(Math.log2(amount)));
}

/** A blank only saves time, so a store that is read-only, full or away does not stop a start. */
function goWithout(error: unknown): undefined {
  if (!['unavailable', 'conflict', 'damaged'].includes(toSnapyardError(error).kind)) throw error;
  const level = errorCode(error) === 'access-denied' ? 'info' : 'warn';
  log[level](`There is no blank for this guest, so it boots: ${errorMessage(error)}`);
}
