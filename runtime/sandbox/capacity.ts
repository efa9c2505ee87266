import { abortable, badInput, formatSize, Gate, type Settings, unavailable } from '../../core/index.js';
import { readHostMemory } from '../system/host-memory.js';
import type { Reserve } from './reserve.js';
import { nodeDraining } from './states.js';
import { NODE_TOO_SMALL, ROOM_WAIT_MS } from './types.js';

const DEFAULT_MAX_SANDBOXES = 1024;

const RESERVED_SHARE_OF_HOST = 1 / 20;
/** Where memory in use counts, a guest that has just started is taken to use this much of its own. */
const STARTING_SHARE = 1 / 4;

/** Counts running sandboxes and their memory: as if every guest used all of it, or as it is measured. */
export class Capacity {
  readonly maxSandboxes: number;
  readonly maxMemoryBytes: number;
  sandboxes = 0;
  /** What is promised, and what counts against the limit. */
  memoryBytes = 0;
  countedMemoryBytes = 0;
  availableMemoryBytes: number;
  isDraining = false;
  readonly #countsUse: boolean;
  readonly #reservedBytes: number;
  readonly #rooms = new Map<object, { firstBytes: number; countedBytes: number }>();
  #freed = new Gate();

  constructor(
    settings: Settings,
    readonly space: Reserve,
  ) {
    this.maxSandboxes = settings.maxSandboxes ?? DEFAULT_MAX_SANDBOXES;
    this.maxMemoryBytes = nodeMemoryBytes(settings);
    const { totalBytes, availableBytes } = readHostMemory();
    this.availableMemoryBytes = availableBytes;
    this.#countsUse = settings.admission === 'used';
    this.#reservedBytes = settings.memoryReserve ?? totalBytes * RESERVED_SHARE_OF_HOST;
  }

  get isShortOfMemory(): boolean {
    return this.availableMemoryBytes < this.#reservedBytes || this.countedMemoryBytes > this.maxMemoryBytes;
  }

  measureHost(): void {
    this.availableMemoryBytes = readHostMemory().availableBytes;
  }

  /** `owner` is that of a `reserve`. */
  noteUse(owner: object, usedBytes: number, hasSettled: boolean): void {
    const room = this.#countsUse ? this.#rooms.get(owner) : undefined;
    if (!room) return;
    const countedBytes = hasSettled ? usedBytes : Math.max(usedBytes, room.firstBytes);
    this.countedMemoryBytes += countedBytes - room.countedBytes;
    room.countedBytes = countedBytes;
  }

  checkOpen(): void {
    if (this.isDraining) throw nodeDraining();
  }

  hasRoom(memoryBytes: number): boolean {
    return (
      !this.isDraining &&
      this.sandboxes < this.maxSandboxes &&
      this.#hasMemoryFor(memoryBytes) &&
      this.space.hasRoomFor(memoryBytes)
    );
  }

  checkRoom(memoryBytes: number): void {
    this.checkOpen();
    const hint = (flag: string): string => `Pause or remove a sandbox, or raise ${flag}.`;
    if (this.sandboxes >= this.maxSandboxes) {
      const message = `This node is full: it runs its limit of ${this.maxSandboxes} sandboxes.`;
      throw unavailable('node-full', message, hint('--max-sandboxes'));
    }
    if (!this.#hasMemoryFor(memoryBytes)) {
      const isTooSmall = memoryBytes > this.maxMemoryBytes;
      const [needed, free] = [
        isTooSmall ? memoryBytes : this.#firstCountOf(memoryBytes),
        Math.max(0, this.#leftBytes),
      ].map(formatSize);
      const state = isTooSmall ? NODE_TOO_SMALL : 'This node is full';
      const message = `${state}: the sandbox needs ${needed} of memory, and ${free} is left.`;
      throw unavailable('node-full', message, hint('--max-memory'));
    }
    this.space.checkRoomFor(memoryBytes);
  }

  /** Gives the function that frees the room again. */
  reserve(memoryBytes: number, owner: object = {}): () => void {
    this.checkRoom(memoryBytes);
    this.space.cover(memoryBytes);
    this.sandboxes++;
    this.memoryBytes += memoryBytes;
    const firstBytes = this.#firstCountOf(memoryBytes);
    const room = { firstBytes, countedBytes: firstBytes };
    this.#rooms.set(owner, room);
    this.countedMemoryBytes += firstBytes;
    return () => {
      if (this.#rooms.get(owner) === room) this.#rooms.delete(owner);
      this.countedMemoryBytes -= room.countedBytes;
      this.sandboxes--;
      this.memoryBytes -= memoryBytes;
      this.#freed.open();
      this.#freed = new Gate();
    };
  }

  /** As `reserve`, after a brief wait if there is no room yet. Those that have waited longest go first. */
  async reserveSoon(memoryBytes: number, owner?: object, signal?: AbortSignal): Promise<() => void> {
    const deadlineMs = performance.now() + ROOM_WAIT_MS;
    const isWorthWaiting = (): boolean =>
      !this.isDraining && memoryBytes <= this.maxMemoryBytes && performance.now() < deadlineMs;
    while (!this.hasRoom(memoryBytes) && isWorthWaiting())
      await abortable(this.#freed.wait(deadlineMs - performance.now()), signal);
    return this.reserve(memoryBytes, owner);
  }

  get #leftBytes(): number {
    const ofHost = this.#countsUse ? this.availableMemoryBytes - this.#reservedBytes : Infinity;
    return Math.min(this.maxMemoryBytes - this.countedMemoryBytes, ofHost);
  }

  #firstCountOf(memoryBytes: number): number {
    return this.#countsUse ? memoryBytes * STARTING_SHARE : memoryBytes;
  }

  #hasMemoryFor(memoryBytes: number): boolean {
    return memoryBytes <= this.maxMemoryBytes && this.#firstCountOf(memoryBytes) <= this.#leftBytes;
  }
}

function nodeMemoryBytes({ maxMemory }: Settings): number {
  return maxMemory ?? readHostMemory().totalBytes;
}

/** For a size that the caller chose, since waiting for room would not help. */
export function checkEverFits(settings: Settings, memoryBytes: number): void {
  const mostBytes = nodeMemoryBytes(settings);
  if (memoryBytes <= mostBytes) return;
  const [asked, most] = [memoryBytes, mostBytes].map(formatSize);
  const message = `The sandbox asks for ${asked} of memory, and this node has ${most} for all its sandboxes.`;
  throw badInput('too-large-for-node', message, 'Ask for less, or raise --max-memory.');
}
