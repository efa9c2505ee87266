import { errorMessage, formatSize, log, logFailure, MiB, Turns } from '../../core/index.js';
import type { Machine } from '../machine/machine.js';
import { readProcessUse } from '../system/process-use.js';
import { GuestUse } from './guest-use.js';
import { pause } from './pause.js';
import type { NodeContext, Sandbox } from './sandbox.js';
import type { MemoryFigures } from './types.js';

const INTERVAL_MS = 1000;
const DEFAULT_RECLAIM_AFTER_MS = 10_000;
/** Its next command has to read again what was dropped, so less than this is left to a guest. */
const LEAST_GROWTH_BYTES = { idle: 64 * MiB, short: 16 * MiB };
const RECLAIMS_AT_ONCE = 4;
const RECLAIM_LIMIT_MS = 30_000;
/** A sandbox that a call has just reached, or woken, gets so long to answer it. */
const GRACE_MS = 10_000;
/** Until then a guest has not shown what it needs. */
const SETTLING_MS = 10_000;

interface Guest {
  sandbox: Sandbox;
  machine: Machine;
  use: GuestUse;
}

/** Measures what guests really use. It takes their cold cache back, and pauses some when the node runs short. */
export class MemoryWatch implements Disposable {
  readonly #uses = new WeakMap<Machine, GuestUse>();
  readonly #reclaims = new Turns(RECLAIMS_AT_ONCE);
  readonly #timer = setInterval(() => this.#checkSafely(), INTERVAL_MS).unref();
  readonly #counts = { usedMemoryBytes: 0, reclaimedBytes: 0, memoryPauses: 0 };
  #isPausing = false;
  #wasShort = false;

  constructor(private readonly node: NodeContext) {}

  get figures(): MemoryFigures {
    const { countedMemoryBytes, availableMemoryBytes, isShortOfMemory } = this.node.capacity;
    return { ...this.#counts, countedMemoryBytes, availableMemoryBytes, isShortOfMemory };
  }

  [Symbol.dispose](): void {
    clearInterval(this.#timer);
  }

  #checkSafely(): void {
    try {
      this.#check(performance.now());
    } catch (error) {
      log.debug(`Memory was not measured: ${errorMessage(error)}`);
    }
  }

  #check(nowMs: number): void {
    const { capacity, host } = this.node;
    const guests = this.#measure(nowMs);
    capacity.measureHost();
    const isShort = capacity.isShortOfMemory;
    if (isShort && !this.#wasShort)
      log.warn(
        `This node is short of memory: sandboxes use ${formatSize(this.#counts.usedMemoryBytes)}, and the host has ${formatSize(capacity.availableMemoryBytes)} available.`,
      );
    this.#wasShort = isShort;

    const idleMs = (host.settings.reclaimAfter ?? DEFAULT_RECLAIM_AFTER_MS) || Infinity;
    for (const guest of guests) {
      const { grownBytes, busyAtMs, isReclaiming } = guest.use;
      const isIdle = nowMs - busyAtMs >= idleMs;
      const isDue = isShort ? grownBytes >= LEAST_GROWTH_BYTES.short : isIdle && grownBytes >= LEAST_GROWTH_BYTES.idle;
      if (isDue && !isReclaiming) void this.#reclaim(guest, isIdle, nowMs);
    }
    if (isShort && !this.#isPausing && !capacity.isDraining) void this.#pauseIdlest(guests, nowMs);
  }

  #measure(nowMs: number): Guest[] {
    const guests: Guest[] = [];
    for (const sandbox of this.node.sandboxes.values()) {
      const { machine } = sandbox;
      const reading = machine && readProcessUse(machine.vmmPid);
      if (!machine || !reading) continue;
      const use = this.#uses.get(machine) ?? new GuestUse(nowMs);
      this.#uses.set(machine, use);
      this.#counts.reclaimedBytes += use.note(reading, nowMs);
      this.node.capacity.noteUse(sandbox, use.usedBytes, nowMs - use.firstSeenMs >= SETTLING_MS);
      guests.push({ sandbox, machine, use });
    }
    this.#counts.usedMemoryBytes = guests.reduce((sum, { use }) => sum + use.usedBytes, 0);
    return guests;
  }

  async #reclaim({ sandbox, machine, use }: Guest, isIdle: boolean, nowMs: number): Promise<void> {
    use.beginReclaim(nowMs);
    const drop = async (): Promise<void> => {
      if (sandbox.machine === machine && sandbox.state === 'running')
        await machine.dropColdCache(isIdle, AbortSignal.timeout(RECLAIM_LIMIT_MS));
    };
    await this.#reclaims.take(drop).catch(logFailure("A guest's cache was not taken back", 'debug'));
    use.endReclaim();
  }

  /** Only those that their next call wakes, and that the end of their TTL would have paused too. */
  async #pauseIdlest(guests: readonly Guest[], nowMs: number): Promise<void> {
    const mayPause = (sandbox: Sandbox): boolean => {
      const { autoResume, onTimeout } = sandbox.data;
      return (
        autoResume && onTimeout === 'pause' && sandbox.state === 'running' && nowMs - sandbox.reachedAtMs >= GRACE_MS
      );
    };
    const activeAtMs = ({ sandbox, use }: Guest): number => Math.max(sandbox.reachedAtMs, use.busyAtMs);
    const candidates = guests.filter(({ sandbox }) => mayPause(sandbox)).sort((a, b) => activeAtMs(a) - activeAtMs(b));
    this.#isPausing = true;
    for (const { sandbox, machine } of candidates) {
      const { capacity } = this.node;
      if (!capacity.isShortOfMemory || capacity.isDraining) break;
      const pauseIfIdle = async (): Promise<void> => {
        if (sandbox.machine !== machine || !mayPause(sandbox)) return;
        await pause(sandbox);
        this.#counts.memoryPauses++;
        log.warn(`Sandbox ${sandbox.id} is paused to free memory. Its next call resumes it.`);
        capacity.measureHost();
      };
      await sandbox.enqueue(pauseIfIdle).catch(logFailure(`Sandbox ${sandbox.id} was not paused to free memory`));
    }
    this.#isPausing = false;
  }
}
