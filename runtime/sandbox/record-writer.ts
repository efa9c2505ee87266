import { isDeepStrictEqual } from 'node:util';
import { abortable, errorCode, errorMessage, log, logFailure } from '../../core/index.js';
import { type RecordName, recordName, type SandboxRecord } from '../../formats/index.js';
import {
  type Permits,
  type Repository,
  readSandboxRecord,
  refuseIfVanished,
  type SandboxCell,
} from '../../repository/index.js';
import { currentBootId } from '../machine/durability.js';
import type { NodeFolder } from './node-folder.js';
import { type FaultListener, keepTrying } from './outages.js';
import { sandboxElsewhere, sandboxNotFound } from './states.js';
import { encodeData, type SandboxData } from './stored.js';

/** A sandbox as this node knows it. */
export interface LocalState {
  data: SandboxData;
  pins: RecordName[];
  /** The checkpoint, while it is not committed. */
  captureId: string | undefined;
  ending: 'remove' | 'release' | undefined;
}

export interface RecordContext {
  repository: Repository;
  permits: Permits;
  folder: NodeFolder;
  signal: AbortSignal;
}

const keyOf = ({ id, nonce }: RecordName): string => `${id}/${nonce}`;

/**
 * Brings a sandbox's record up to its local state, by conditional writes that succeed only for its owner.
 * Until the record has caught up, a local note holds the difference.
 */
export class RecordWriter {
  /** Whether the record is known to name this node. */
  isOwned: boolean;
  /** Whether the record may say that the sandbox is at rest, which lets any node take it. */
  mayBeTaken: boolean;
  hasWritten = false;
  /** Its removal found that another node had removed it. */
  wasGone = false;
  /** When a write last ended, by `performance.now`. */
  writtenMs = 0;
  private readonly id: string;
  #pins: Set<string>;
  #writing: Promise<unknown> = Promise.resolve();
  #nextWrite: Promise<void> | undefined;
  #catchingUp: Promise<void> | undefined;
  readonly #faultListeners = new Set<FaultListener>();
  #hasSentRemoval = false;
  #changes = 0;
  #changesWritten = 0;
  #syncedCheckpointId: string | undefined;
  readonly #closed = new AbortController();

  /** `found` is the record that the local state came from. Another node's is claimed by the first write. */
  constructor(
    private readonly cell: SandboxCell,
    private readonly context: RecordContext,
    private readonly found: SandboxRecord | undefined,
    private readonly localState: () => LocalState,
    /** Called once, when the record has gone or is no longer this node's. */
    private readonly onClosed: (reason: unknown) => void,
  ) {
    this.id = cell.id;
    this.isOwned = found?.owner === context.folder.nodeId;
    // Even a record that says `running` may be about to change, by a write that the last daemon had sent.
    this.mayBeTaken = found !== undefined;
    this.#pins = new Set(found?.pins.map(keyOf));
  }

  get owner(): string | null {
    return this.isOwned || !this.found ? this.context.folder.nodeId : this.found.owner;
  }

  get isClosed(): boolean {
    return this.#closed.signal.aborted;
  }

  /** As of the record that was last read or written. */
  pins(snapshot: RecordName): boolean {
    return this.#pins.has(keyOf(snapshot));
  }

  /** Keeps the local state through a crash of this process. */
  note(): void {
    if (this.isClosed) return;
    const { data, captureId, ending } = this.localState();
    this.#changes++;
    try {
      this.context.folder.writeNote(this.id, {
        data,
        captureId,
        isRemoved: ending === 'remove',
        bootId: currentBootId(),
      });
      if (this.#syncedCheckpointId === (captureId ?? data.committed.id))
        this.context.folder.syncNote(this.id).catch(logFailure(`Sandbox ${this.id} would not outlive a power cut`));
    } catch (error) {
      // With no note a crash is reported as a loss, where an old one would roll the sandbox back in silence.
      this.context.folder.removeNote(this.id);
      log.warn(`Sandbox ${this.id} would not outlive a crash until it is committed: ${errorMessage(error)}`);
    }
  }

  /** Keeps the local state through a loss of power too, for as long as this is its checkpoint. */
  keepNoteSynced(checkpointId: string): Promise<void> {
    this.#syncedCheckpointId = checkpointId;
    return this.context.folder.syncNote(this.id);
  }

  /** Lets the write that will pin this snapshot be one request. */
  prepareToPin(snapshot: RecordName): void {
    const { permits, signal } = this.context;
    this.#writing
      .then(() => this.cell.prepare(permits, [snapshot], signal))
      .catch(logFailure('A pin was not prepared', 'debug'));
  }

  /** One attempt, which starts after this call. */
  write(): Promise<void> {
    this.#nextWrite ??= this.#writing.then(() => {
      this.#nextWrite = undefined;
      return this.#write();
    });
    this.#writing = this.#nextWrite.catch(() => {});
    return this.#nextWrite;
  }

  /** Writes through any outage, until all that was noted is in the record or the sandbox is not this node's. */
  async catchUp(onFault: FaultListener = () => {}): Promise<void> {
    const { signal } = this.context;
    const isBehind = (): boolean => this.#changesWritten < this.#changes && !this.isClosed;
    const attempt = (): Promise<void> =>
      this.write().catch((error: unknown) => (isBehind() ? Promise.reject(error) : undefined));
    const tellAll = (error: unknown): void => {
      for (const listener of this.#faultListeners) listener(error);
      this.#faultListeners.clear();
    };
    while (isBehind()) {
      this.#faultListeners.add(onFault);
      this.#catchingUp ??= keepTrying(`The record of sandbox ${this.id}`, signal, attempt, tellAll).finally(() => {
        this.#catchingUp = undefined;
        this.#faultListeners.clear();
      });
      await this.#catchingUp;
    }
  }

  /** Waits out an outage. Any other failure rejects, although the write is tried again. */
  outcome(): Promise<void> {
    return new Promise((resolve, reject) => this.catchUp(reject).then(resolve, reject));
  }

  /** Notices that another node has taken the sandbox, or removed it. */
  async verify(signal: AbortSignal): Promise<void> {
    if (!this.isOwned) return;
    const current = await readSandboxRecord(this.context.repository, this.id, signal);
    if (current?.owner !== this.context.folder.nodeId) await this.#giveUp(this.#refusal(current));
  }

  /** Throws if the sandbox has turned out to be another node's. */
  throwIfRefused(): void {
    const { signal } = this.#closed;
    const { ending } = this.localState();
    if (!ending || (ending === 'remove' && errorCode(signal.reason) === 'sandbox-elsewhere')) signal.throwIfAborted();
  }

  close(reason: unknown): void {
    if (this.isClosed) return;
    this.#closed.abort(reason);
    this.context.folder.removeNote(this.id);
    this.context.folder.owned.delete(this.id);
    this.onClosed(reason);
  }

  async #write(): Promise<void> {
    this.#closed.signal.throwIfAborted();
    const { permits, folder, signal } = this.context;
    const changes = this.#changes;
    const { data, captureId, ending, ...localState } = this.localState();
    const pins = [...new Map(localState.pins.map((pin) => [keyOf(pin), recordName(pin)])).values()];
    // A pause is published only with its commit. Until then no other node may think the sandbox free.
    const state = captureId === undefined ? data.state : 'running';
    const owner = ending === 'release' ? null : folder.nodeId;
    const next = ending === 'remove' ? null : { owner, pins, data: encodeData({ ...data, state }) };
    const newPins = next ? pins.filter((pin) => !this.pins(pin)) : [];

    this.mayBeTaken ||= state !== 'running';
    this.hasWritten = true;
    folder.owned.add(this.id);
    const isFirstRemoval = ending === 'remove' && !this.#hasSentRemoval;
    this.#hasSentRemoval ||= isFirstRemoval;
    let lacksPin = false;
    const change = (current: SandboxRecord | undefined): SandboxRecord | null | 'unchanged' => {
      // This node may have lost the sandbox while the write stalled, and taken it again since.
      this.#closed.signal.throwIfAborted();
      this.wasGone ||= isFirstRemoval && this.mayBeTaken && !current;
      if (ending === 'remove' ? !current : ending === 'release' && current?.owner !== folder.nodeId) return 'unchanged';
      if (!this.#mayReplace(current)) throw this.#refusal(current);
      // A write that seemed to fail may have landed and dropped a pin, which only the handshake can bring back.
      this.#pins = new Set(current?.pins.map(keyOf));
      lacksPin = next !== null && pins.some((pin) => !this.pins(pin) && !newPins.includes(pin));
      return lacksPin ? 'unchanged' : next;
    };
    try {
      await abortable(this.cell.change(newPins, change, permits, signal), signal);
    } catch (error) {
      if (['sandbox-elsewhere', 'sandbox-not-found'].includes(errorCode(error) ?? '')) await this.#giveUp(error);
      throw error;
    }

    if (lacksPin) return this.#write();
    this.writtenMs = performance.now();
    this.isOwned = true;
    this.mayBeTaken = state !== 'running';
    this.#pins = new Set(pins.map(keyOf));
    this.#changesWritten = changes;
    if (ending) this.close(ending === 'remove' ? sandboxNotFound(this.id) : sandboxElsewhere(this.id, null));
    else if (changes === this.#changes && captureId === undefined) folder.removeNote(this.id);
  }

  async #giveUp(refusal: unknown): Promise<void> {
    if (errorCode(refusal) === 'sandbox-not-found')
      await refuseIfVanished(this.context.repository, this.context.signal);
    this.close(refusal);
  }

  #mayReplace(current: SandboxRecord | undefined): boolean {
    if (current?.owner === this.context.folder.nodeId) return true;
    return !this.isOwned && isDeepStrictEqual(current, this.found);
  }

  #refusal(current: SandboxRecord | undefined): Error {
    return current ? sandboxElsewhere(this.id, current.owner) : sandboxNotFound(this.id);
  }
}
