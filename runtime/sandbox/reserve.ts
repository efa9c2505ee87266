import { closeSync, ftruncateSync, openSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import {
  errorCode,
  errorMessage,
  formatSize,
  isDiskFull,
  log,
  MiB,
  type Settings,
  unavailable,
} from '../../core/index.js';
import { fallocate, PUNCH_HOLE_KEEPING_SIZE } from '../block/local-file.js';
import {
  HEADROOM_BYTES,
  makeSpace,
  measureSpace,
  type SpaceSettings,
  type StateSpace,
  stateDirFull,
} from '../block/state-space.js';

const ALLOCATE = 0;

/** A pause writes at most the guest's memory, and the writes that the guest had under way. */
const RESERVE_PER_GUEST_BYTE = 1.25;
const MAX_SHARE_OF_FILE_SYSTEM = 1 / 4;
/** More than a guest's largest write, so that a node is full before any guest stalls. */
const LEAST_SPARE_BYTES = 2 * MiB;
const CHECK_INTERVAL_MS = 500;
/** How long after one pause the next waits for its commit to give the reserve back. */
const RETURN_WAIT_MS = 15_000;

/**
 * Space in the state directory that only a pause may use, so that a full node can still put its sandboxes away. It is
 * a file with its blocks allocated, which keeps them from builds and from every other program too.
 */
export class Reserve implements AsyncDisposable {
  readonly #fd: number;
  readonly #timer: NodeJS.Timeout;
  #sizeBytes = 0;
  #turn: Promise<unknown> = Promise.resolve();
  #isLent = false;
  #lastLentAtMs = Number.NEGATIVE_INFINITY;
  #fullness = new AbortController();

  /** `hasStalledWrites` tells of a lack that free space does not show, such as a quota. */
  constructor(
    private readonly path: string,
    private readonly settings: SpaceSettings & Pick<Settings, 'stateReserve'>,
    private readonly hasStalledWrites: () => boolean,
  ) {
    this.#fd = openSync(path, 'w', 0o600);
    this.#timer = setInterval(() => this.#check(), CHECK_INTERVAL_MS).unref();
  }

  get spareBytes(): number {
    return Math.max(0, this.#measure().spareBytes);
  }

  get isFull(): boolean {
    return this.spareBytes < LEAST_SPARE_BYTES || this.hasStalledWrites();
  }

  /** Aborts with `disk-full` when the directory is full, now or later. */
  get whenFull(): AbortSignal {
    this.#check();
    return this.#fullness.signal;
  }

  hasRoomFor(memoryBytes: number): boolean {
    const neededBytes = this.#growthFor(memoryBytes) + LEAST_SPARE_BYTES;
    return makeSpace(this.settings, this.path, neededBytes).spareBytes >= neededBytes && !this.hasStalledWrites();
  }

  checkRoomFor(memoryBytes: number): void {
    if (this.hasRoomFor(memoryBytes)) return;
    const needed = formatSize(this.#sizeBytes + this.#growthFor(memoryBytes));
    const message = `This node is full: its state directory ${this.settings.stateDir} has no space beside the ${needed} that it keeps for pauses.`;
    throw unavailable('node-full', message, 'Free some there, pause or remove a sandbox, or lower --state-reserve.');
  }

  /** Grows to what the pause of such a guest needs. It never shrinks. */
  cover(memoryBytes: number): void {
    const growthBytes = this.#growthFor(memoryBytes);
    if (growthBytes === 0) return;
    ftruncateSync(this.#fd, this.#sizeBytes + growthBytes);
    this.#sizeBytes += growthBytes;
    this.#check();
  }

  /** Runs a capture. If the space is short, a pause gets the reserve, one at a time, and any other is refused. */
  async withSpaceFor<T>(capture: () => Promise<T>, isPause: boolean): Promise<T> {
    const attempt = (): Promise<T> =>
      capture().catch((error: unknown) => {
        // A VMM does not say why it could not write.
        const isForSpace = isDiskFull(error) || (errorCode(error) === 'vmm-failed' && this.isFull);
        throw isForSpace ? stateDirFull(this.settings.stateDir, error) : error;
      });
    try {
      if (this.isFull) throw stateDirFull(this.settings.stateDir);
      return await attempt();
    } catch (error) {
      if (!isPause || !isDiskFull(error)) throw error;
    }
    const lending = this.#turn.then(() => this.#lend(attempt));
    this.#turn = Promise.allSettled([lending]);
    return lending;
  }

  /** The file goes with its workspace. */
  async [Symbol.asyncDispose](): Promise<void> {
    clearInterval(this.#timer);
    await this.#turn;
    closeSync(this.#fd);
  }

  #measure(): StateSpace {
    return measureSpace(this.settings.stateDir, this.path);
  }

  async #lend<T>(work: () => Promise<T>): Promise<T> {
    while (this.#lacksWhatWasLent() && performance.now() - this.#lastLentAtMs < RETURN_WAIT_MS) {
      await delay(CHECK_INTERVAL_MS);
    }
    this.#isLent = true;
    try {
      this.#allocate(PUNCH_HOLE_KEEPING_SIZE, this.#sizeBytes);
      const result = await work();
      this.#lastLentAtMs = performance.now();
      return result;
    } finally {
      this.#isLent = false;
      this.#check();
    }
  }

  /** The headroom does not count, since whatever filled the disk may have taken that. */
  #lacksWhatWasLent(): boolean {
    return this.#measure().spareBytes < -(HEADROOM_BYTES + MiB);
  }

  #growthFor(memoryBytes: number): number {
    const mostBytes = this.#measure().totalBytes * MAX_SHARE_OF_FILE_SYSTEM;
    const wantedBytes = this.settings.stateReserve ?? Math.min(memoryBytes * RESERVE_PER_GUEST_BYTE, mostBytes);
    return Math.max(0, Math.floor(wantedBytes / MiB) * MiB - this.#sizeBytes);
  }

  /** Takes back as much of its space as is free, and logs a change between full and not. */
  #check(): void {
    try {
      const { heldBytes, takableBytes } = makeSpace(this.settings, this.path);
      if (!this.#isLent && heldBytes < this.#sizeBytes && takableBytes > 0) {
        this.#allocate(ALLOCATE, Math.min(this.#sizeBytes, heldBytes + takableBytes));
      }
      const { isFull } = this;
      if (isFull === this.#fullness.signal.aborted) return;
      if (isFull) this.#fullness.abort(stateDirFull(this.settings.stateDir));
      else this.#fullness = new AbortController();
      const subject = `The state directory ${this.settings.stateDir}`;
      if (isFull) log.warn(`${subject} is full. Guests' writes wait and starts are refused until there is space.`);
      else log.info(`${subject} has space again.`);
    } catch (error) {
      log.warn(`The space that is kept for pauses could not be checked: ${errorMessage(error)}`);
    }
  }

  #allocate(mode: number, length: number): void {
    try {
      if (length > 0) fallocate(this.#fd, mode, 0, length);
    } catch (error) {
      // Blocks that cannot be had now, or on this file system at all, are still kept from guests by the file's length.
      if (!isDiskFull(error) && errorCode(error) !== 'ENOTSUP') throw error;
    }
  }
}
