import { totalmem } from 'node:os';
import { badInput, formatSize, type Settings, unavailable } from '../../core/index.js';
import type { Reserve } from './reserve.js';
import { nodeDraining } from './states.js';

const DEFAULT_MAX_SANDBOXES = 1024;

/** Counts running sandboxes, and their memory as if every guest used all of it. */
export class Capacity {
  readonly maxSandboxes: number;
  readonly maxMemoryBytes: number;
  sandboxes = 0;
  memoryBytes = 0;
  isDraining = false;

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
      const message = `This node is full: the sandbox needs ${needed} of memory, and ${free} is left.`;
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
    };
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
