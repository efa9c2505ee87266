import { isDeepStrictEqual } from 'node:util';
import type { ListedSandbox, SandboxClient } from '../../client/index.js';
import { isKind, present } from '../../core/index.js';
import type { Chance } from './chance.js';
import { type Contents, readContents, withoutMemory, writeFile } from './guest.js';
import type { Node } from './node.js';
import type { Rig } from './rig.js';

export const TTL_SECONDS = 86_400;

/** A sandbox, and what its files must be. It is made with `roll-back`, so a kill leaves it paused at its checkpoint. */
export class ModelledSandbox {
  /** When its VM was last seen alive, or about to start. Only a later kill excuses a failure. */
  aliveMs: number;
  isRunning = true;
  /** Whether an acknowledged pause with `wait` lets any node resume it. */
  isDurable = false;
  /** Set once its removal has been asked for, since that may have happened though the call failed. */
  isCondemned = false;
  /** What the running guest holds, once that has been read. */
  #live: Contents | undefined;
  #lossMs: number | undefined;

  constructor(
    private readonly rig: Rig,
    readonly id: string,
    public node: Node,
    /** What its checkpoint may hold: the last acknowledged capture, and each that was cut short since. */
    private saved: readonly Contents[],
    startedMs: number,
  ) {
    this.aliveMs = startedMs;
  }

  /** Learns whether it was lost meanwhile, and holds a guest that has just started against the model. */
  async catchUp(): Promise<void> {
    await this.#inspect();
    if (this.isRunning && !this.#live) await this.verify();
  }

  async verify(): Promise<void> {
    const startedMs = Date.now();
    const found = await readContents(this.node, this.id);
    const expected = this.#live ? [this.#live] : this.saved;
    if (expected.some((contents) => isDeepStrictEqual(contents, found))) this.rig.journal.count('read back', this.id);
    else this.rig.journal.fault(`${this.id} holds ${JSON.stringify(found)}, not one of ${JSON.stringify(expected)}`);
    this.aliveMs = startedMs;
    this.#live = found;
  }

  async write(chance: Chance): Promise<void> {
    const startedMs = Date.now();
    this.#live = { ...present(this.#live), ...(await writeFile(this.node, this.id, chance)) };
    this.aliveMs = startedMs;
  }

  async pause(request: { wait: boolean; memory: boolean }): Promise<void> {
    const { isExact } = await this.#capture((client) => client.pause(this.id, request), request.memory);
    this.isDurable = request.wait && isExact;
  }

  async resume(node: Node): Promise<void> {
    this.node = node;
    this.isDurable = false;
    const client = await node.client();
    this.aliveMs = Date.now();
    await client.resume(this.id, { timeout: TTL_SECONDS });
  }

  /** Gives what the snapshot must hold. */
  async snapshot(name: string): Promise<readonly Contents[]> {
    await this.#capture((client) => client.snapshot(this.id, { name }));
    return this.saved;
  }

  async fork(count: number): Promise<ModelledSandbox[]> {
    const { rig, node, id } = this;
    const startedMs = Date.now();
    const { result } = await this.#capture((client) => client.fork(id, { count, timeout: TTL_SECONDS }));
    for (const [index, failure] of result.failures.entries())
      rig.journal.judge('fork', failure, node.id, `child ${index} of ${id} at ${startedMs}`, startedMs);
    return result.children.map(({ sandboxID }) => new ModelledSandbox(rig, sandboxID, node, this.saved, startedMs));
  }

  async remove(): Promise<void> {
    const mayBeGone = this.isCondemned;
    this.isCondemned = true;
    await (await this.node.client()).remove(this.id).catch((error: unknown) => {
      if (!mayBeGone || !isKind(error, 'not-found')) throw error;
    });
  }

  /** A call may also succeed on a sandbox that was rolled back just before. Then it has taken the older checkpoint. */
  async #capture<T>(
    call: (client: SandboxClient) => Promise<T>,
    memory = true,
  ): Promise<{ result: T; isExact: boolean }> {
    const taken = this.#live && (memory ? this.#live : withoutMemory(this.#live));
    if (taken) this.saved = [...this.saved, taken];
    const result = await call(await this.node.client());
    const [answeredMs, earlierLossMs] = [Date.now(), this.#lossMs];
    await this.#inspect();
    const isExact = this.#lossMs === earlierLossMs || present(this.#lossMs) > answeredMs;
    if (taken && isExact) this.saved = [taken];
    return { result, isExact };
  }

  async #inspect(): Promise<void> {
    const { journal, nodes } = this.rig;
    const { state, loss, clientID } = await this.#get();
    const owner = present(nodes.find(({ id }) => id === clientID));
    if (owner !== this.node) {
      this.node = owner;
      return this.#inspect();
    }
    const lossMs = loss && Date.parse(loss.at);
    if (lossMs !== this.#lossMs) {
      const account = `${this.id} on ${owner.id}: ${loss?.reason}`;
      if (journal.explains(owner.id, this.id, this.aliveMs)) journal.count('roll-back', account);
      else journal.fault(`No kill explains the loss of ${account}`);
    }
    this.#lossMs = lossMs;
    this.isRunning = state === 'running';
    if (!this.isRunning) this.#live = undefined;
  }

  /** Asks again after a restart. */
  async #get(): Promise<ListedSandbox> {
    for (;;) {
      const client = await this.node.client();
      const { pid } = this.node;
      try {
        return await client.get(this.id);
      } catch (error) {
        await this.node.client();
        if (this.node.pid === pid || !isKind(error, 'unavailable')) throw error;
      }
    }
  }
}
