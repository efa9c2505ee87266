import { totalmem } from 'node:os';
import { abortable, badInput, formatSize, Gate, type Settings, unavailable } from '../../core/index.js';
import type { Reserve } from './reserve.js';
import { nodeDraining } from './states.js';
import { NODE_TOO_SMALL, ROOM_WAIT_MS } from './types.js';

const DEFAULT_MAX_SANDBOXES = 1024;

/** Counts running sandboxes, and their memory as if every guest used all of it. */
export class Capacity {
  readonly maxSandboxes: number;
  readonly maxMemoryBytes: number;
  sandboxes = 0;
  memoryBytes = 0;
  isDraining = false;
  #freed = new Gate();

  constructor(
    settings: Settings,
    readonly space: Reserve,
  ) {
    this.maxSandboxes = settings.maxSandboxes ?? DEFAULT_MAX_SANDBOXES;
    this.maxMemoryBytes = nodeMemoryBytes(settings);
  }

  checkOpen(): void {
    if (this.isDraining) throw nodeDraining();
  }

  hasRoom(memoryBytes: number): boolean {
    return (
      !this.isDraining &&
      this.sandboxes < this.maxSandboxes &&
      this.memoryBytes + memoryBytes <= this.maxMemoryBytes &&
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
    if (this.memoryBytes + memoryBytes > this.maxMemoryBytes) {
      const [needed, free] = [memoryBytes, this.maxMemoryBytes - this.memoryBytes].map(formatSize);
      const state = memoryBytes > this.maxMemoryBytes ? NODE_TOO_SMALL : 'This node is full';
      const message = `${state}: the sandbox needs ${needed} of memory, and ${free} is left.`;
      throw unavailable('node-full', message, hint('--max-memory'));
    }
    this.space.checkRoomFor(memoryBytes);
  }

  /** Gives the function that frees the room again. */
  reserve(memoryBytes: number): () => void {
    this.checkRoom(memoryBytes);
    this.space.cover(memoryBytes);
    this.sandboxes++;
    this.memoryBytes += memoryBytes;
    return () => {
      this.sandboxes--;
      this.memoryBytes -= memoryBytes;
      this.#freed.open();
      this.#freed = new Gate();
    };
  }

  /** As `reserve`, after a brief wait if there is no room yet. Those that have waited longest go first. */
  async reserveSoon(memoryBytes: number, signal?: AbortSignal): Promise<() => void> {
    const deadlineMs = performance.now() + ROOM_WAIT_MS;
    const isWorthWaiting = (): boolean =>
      !this.isDraining && memoryBytes <= this.maxMemoryBytes && performance.now() < deadlineMs;
    while (!this.hasRoom(memoryBytes) && isWorthWaiting())
      await abortable(this.#freed.wait(deadlineMs - performance.now()), signal);
    return this.reserve(memoryBytes);
  }
}

function nodeMemoryBytes({ maxMemory }: Settings): number {
  return maxMemory ?? Math.min(totalmem(), process.constrainedMemory() || Infinity);
}

/** For a size that the caller chose, since waiting for room would not help. */
export function checkEverFits(settings: Settings, memoryBytes: number): void {
  const mostBytes = nodeMemoryBytes(settings);
  if (memoryBytes <= mostBytes) return;
  const [asked, most] = [memoryBytes, mostBytes].map(formatSize);
  const message = `The sandbox asks for ${asked} of memory, and this node has ${most} for all its sandboxes.`;
  throw badInput('too-large-for-node', message, 'Ask for less, or raise --max-memory.');
}
