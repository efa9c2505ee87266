// A VMM with its guest and agent. It reads and writes the mount's files, and checks every page that it reads.
import { basename } from 'node:path';
import { abortable, errorMessage, PAGE_BYTES, unavailable } from '../../../core/index.js';
import { disconnected } from '../../../runtime/agent/errors.js';
import { AGENT_PROTOCOL_VERSION } from '../../../runtime/agent/index.js';
import type { ServedFile } from '../../../runtime/block/served-files.js';
import type { CaptureOptions, CaptureResult, VmmExit } from '../../../runtime/drivers/driver.js';
import { HARD_CASES } from '../cases.js';
import { type Disk, kindOf, pageOf } from '../pages.js';
import type { SimulatedProcess } from '../process.js';
import type { SimulatedNode } from './node.js';
import type { GuestState } from './states.js';

export const IDENTITY = {
  vmm: 'simulated',
  version: '1',
  snapshotFormat: '1',
  accelerator: 'none',
  architecture: 'none',
  cpu: 'none',
  layout: 1,
};

interface Files {
  disk: string;
  memory?: string;
  state?: string;
}

export class Guest {
  readonly protocolVersion = AGENT_PROTOCOL_VERSION;
  readonly exited: Promise<VmmExit>;
  /** Known once its agent has answered. */
  sandboxId = '';
  state!: GuestState;
  hasExited = false;
  hasCrashed = false;
  /** Its sandbox was adopted by another node. */
  isGivenUp = false;
  readonly #daemon: SimulatedProcess;
  #files!: Files;
  #isStopped = false;
  #writes: Promise<unknown> = Promise.resolve();
  readonly #privateMemory = new Set<number>();
  readonly #dirtyMemory = new Set<number>();
  #onExit: (exit: VmmExit) => void = () => {};

  constructor(readonly node: SimulatedNode) {
    this.#daemon = node.daemon!;
    this.exited = new Promise((resolve) => {
      this.#onExit = resolve;
    });
  }

  /** Without memory it boots. */
  async restore(files: Files, signal?: AbortSignal, mayRun?: Promise<void>) {
    this.#files = files;
    await this.#takeTime();
    if (mayRun && !this.node.cluster.environment.omission?.runsEarly) await abortable(mayRun, signal);
    if (this.#mishap()) throw unavailable('vmm-failed', 'The VMM did not start.', '');
    return this;
  }

  /** A copy that only syncs a paused sandbox's disk has no id. */
  async connect(signal: AbortSignal, sandboxId = '', mountsDisk = false) {
    const { disk, state } = this.#files;
    const { states, dice, promises } = this.node.cluster;
    if (!state && !mountsDisk) {
      this.state = { ...states.blank, memory: [0, 0] };
      this.#become(states.blank);
      return this;
    }
    const aborted = new Promise<never>((_, reject) => {
      signal.throwIfAborted();
      signal.addEventListener('abort', () => reject(signal.reason));
    });
    const reads = Promise.all([disk, state ?? disk].map((path) => this.#read(sandboxId, path, 0)));
    const [stamp, vmmStamp] = await Promise.race([reads, aborted]);
    if (this.hasExited) return aborted;
    if (!states.has(stamp!) || vmmStamp !== (state && mountsDisk ? states.blank.stamp : stamp)) {
      this.#daemon.environment.fail(
        `A guest of ${sandboxId} got wrong bytes: the disk of ${stamp} with the VMM state of ${vmmStamp}.`,
      );
      return aborted;
    }
    this.sandboxId = sandboxId;
    this.state = states.get(stamp!)!;
    if (sandboxId) promises.onGuestStarted(this);
    const memory = state ? states.blank.memory : [0, 0];
    if (state && mountsDisk) this.node.cluster.environment.reach(HARD_CASES.fromBlank);
    if (mountsDisk) this.#become(states.add(dice, this.state, memory), memory);
    return this;
  }

  /** Checks a page of its disk and one of its memory, and then writes. */
  async work() {
    const { dice, states } = this.node.cluster;
    for (const part of ['disk', 'memory'] as const) {
      const [path, before] = [this.#files[part], this.state];
      const page = dice.below(before[part].length);
      if (!path || this.hasExited || (part === 'memory' && this.#privateMemory.has(page))) continue;
      const kind = await this.#read(this.sandboxId, path, page);
      // A read that waited may see any write that was made meanwhile.
      const isIn = (state: GuestState): boolean =>
        state[part][page] === kind || (state !== before && isIn(state.parent!));
      if (kind !== undefined && !isIn(this.state))
        this.#daemon.environment.fail(`A guest of ${this.sandboxId} got wrong bytes from its ${part}.`);
    }
    if (this.hasExited || this.#isStopped) throw disconnected();
    this.#become(states.add(dice, this.state));
    await this.#writes;
  }

  async capture({ stateFile, memoryFile, stayPaused, whileStopped }: CaptureOptions): Promise<CaptureResult> {
    const { disk, cluster } = this.node;
    this.#isStopped = true;
    await this.#takeTime();
    await this.#writes;
    await whileStopped?.();
    if (this.hasExited || this.#mishap()) throw unavailable('vmm-failed', 'The VMM did not capture.', '');
    const dirty = [...this.#dirtyMemory].sort();
    // A page that is not dirty holds what must never be read.
    const pages = this.state.memory.map((kind, page) => pageOf(dirty.includes(page) ? kind : this.state.stamp));
    disk.writeFileSync(memoryFile, Buffer.concat(pages));
    disk.writeFileSync(stateFile, pageOf(this.state.stamp));
    if (this.node.dirtySince === 'last-capture') this.#dirtyMemory.clear();
    this.#isStopped = stayPaused ?? false;
    if (!stayPaused && cluster.dice.chance(0.5)) this.#become(cluster.states.add(cluster.dice, this.state));
    const ranges = dirty.map((page) => ({ offset: page * PAGE_BYTES, length: PAGE_BYTES }));
    return { since: this.node.dirtySince, ranges, dirtyBytes: dirty.length * PAGE_BYTES, stoppedMs: 0 };
  }

  async resume() {
    this.#isStopped = false;
  }

  /** It may have had a write in its cache. */
  async sync() {
    const { dice, states } = this.node.cluster;
    await this.#takeTime();
    if (this.hasExited) throw disconnected();
    if (!this.#isStopped && dice.chance(0.3)) this.#become(states.add(dice, this.state));
    await this.#writes;
  }

  async quiesce() {
    await this.sync();
    this.#isStopped = true;
  }

  reopen() {
    return this.resume();
  }

  close() {}

  /** As when its kernel panics. Call it in its daemon. */
  crash() {
    this.hasCrashed ||= !this.hasExited;
    this.#exit(false);
  }

  async kill() {
    this.#exit(true);
  }

  [Symbol.asyncDispose]() {
    return this.kill();
  }

  #exit(wasKilled: boolean) {
    this.hasExited = true;
    this.#onExit({ wasKilled, description: 'a panic' });
  }

  #takeTime() {
    return this.#daemon.world.sleep(this.node.cluster.dice.below(100));
  }

  #mishap() {
    return this.node.cluster.dice.chance(this.#daemon.weather.failure * 10);
  }

  #request<T>(path: string, make: (file: ServedFile) => T | Promise<T>) {
    return this.node.connection.request((files) => make(files.named(basename(path))!));
  }

  /** A read that fails ends the VM. */
  async #read(sandboxId: string, path: string, page: number) {
    try {
      for (let awaited: unknown; awaited !== this.#writes; await awaited) awaited = this.#writes;
      return kindOf(await this.#request(path, (file) => file.read(page * PAGE_BYTES, PAGE_BYTES, {})));
    } catch (error) {
      if (!this.hasExited) this.node.cluster.promises.onReadFailed(this.node, sandboxId, errorMessage(error));
      return void this.crash();
    }
  }

  #become(next: GuestState, memory: Disk = this.state.memory) {
    for (const [page, kind] of next.disk.entries()) {
      if (kind === this.state.disk[page]) continue;
      const write = this.#request(this.#files.disk, (file) => file.write(page * PAGE_BYTES, pageOf(kind), {}));
      const onFailure = (error: unknown) =>
        this.hasExited || this.#daemon.environment.fail(`A write failed: ${errorMessage(error)}`);
      this.#writes = Promise.all([this.#writes, write.catch(onFailure)]);
    }
    for (const [page, kind] of next.memory.entries()) {
      if (kind === memory[page]) continue;
      this.#privateMemory.add(page);
      this.#dirtyMemory.add(page);
    }
    this.state = next;
  }
}
