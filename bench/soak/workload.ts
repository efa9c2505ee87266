import { setTimeout as delay } from 'node:timers/promises';
import { collect, present } from '../../core/index.js';
import type { Chance } from './chance.js';
import type { Contents } from './guest.js';
import { ModelledSandbox, TTL_SECONDS } from './modelled-sandbox.js';
import type { Node } from './node.js';
import type { Rig } from './rig.js';
import type { Upkeep } from './upkeep.js';

/** For each worker. */
const MAX_SANDBOXES = 3;
const MAX_SNAPSHOTS = 4;
const MAX_UPKEEP_GAP_MS = 15_000;
/** A refusal comes at once, and so would the next. */
const GAP_AFTER_FAILURE_MS = 500;
const DEBIAN = 'debian';

const ON_RUNNING = ['write', 'write', 'write', 'fork', 'snapshot', 'pause', 'durable pause', 'durable pause'] as const;
const ON_PAUSED = ['resume', 'resume', 'resume', 'resume', 'fork', 'snapshot'] as const;
const RARE = ['disk-only pause', 'remove', 'remove'] as const;
type Step = (typeof ON_RUNNING | typeof ON_PAUSED | typeof RARE)[number] | 'resume elsewhere' | 'read back';

export const OPERATIONS = [
  ...new Set(['build', 'create', ...ON_RUNNING, ...ON_PAUSED, 'resume elsewhere', ...RARE, 'prune']),
  ...['roll-back', 'read back', 'snapshot read back'],
];

/** A template or a snapshot, with what it may hold. One that was not acknowledged may also be absent. */
interface Named {
  name: string;
  expected: readonly Contents[];
  isAcknowledged: boolean;
  /** Creates that are under way. */
  users: number;
}

/** What users do. Each sandbox is one worker's, so that the order of its calls is known. */
export class Workload {
  /** Oldest first. */
  readonly #named: Named[] = [];
  readonly #debian: Named = { name: DEBIAN, expected: [{}], isAcknowledged: true, users: 0 };
  readonly #sandboxes = new Set<ModelledSandbox>();
  readonly #removedIds = new Set<string>();
  #names = 0;

  constructor(
    private readonly rig: Rig,
    private readonly upkeep: Upkeep,
  ) {}

  /** Takes the steady node down each path once, so that what it opens on first use is not taken for a leak. */
  async warmUp(chance: Chance): Promise<void> {
    await this.upkeep.buildDebian(DEBIAN);
    const sandbox = present(await this.#create(this.#debian, this.rig.steady));
    for (const step of ['write', 'snapshot', 'durable pause', 'resume', 'remove'] as const)
      await this.#step(sandbox, chance, () => step);
  }

  async work(chance: Chance, signal: AbortSignal): Promise<void> {
    const [onRunning, onPaused] = [chance.deal([...ON_RUNNING, ...ON_RUNNING, ...RARE]), chance.deal(ON_PAUSED)];
    let own: ModelledSandbox[] = [];
    const choose = (sandbox: ModelledSandbox): Step => {
      if (own.length > MAX_SANDBOXES) return 'remove';
      if (sandbox.isDurable && chance.below(3) > 0) return 'resume elsewhere';
      return (sandbox.isRunning ? onRunning : onPaused).next().value;
    };
    while (!signal.aborted) {
      const sandbox = own.length < 2 ? undefined : chance.pick(own);
      if (sandbox) own.push(...(await this.#step(sandbox, chance, choose)).children);
      else {
        const source = present(chance.pick([this.#debian, ...this.#named.filter((each) => each.isAcknowledged)]));
        own.push(...[(await this.#create(source, present(chance.pick(this.rig.nodes)))) ?? []].flat());
      }
      own = own.filter((each) => this.#sandboxes.has(each));
      if (this.#named.length > MAX_SNAPSHOTS) await this.#retireOldest(chance);
    }
  }

  async build(chance: Chance): Promise<void> {
    const name = `built-${++this.#names}`;
    const { contents, isAcknowledged } = await this.upkeep.buildSmall(name, chance);
    this.#named.push({ name, expected: [contents], isAcknowledged, users: 0 });
  }

  createDebian(node: Node): Promise<ModelledSandbox | undefined> {
    return this.#create(this.#debian, node);
  }

  /** Gives whether it was done. A sandbox that a kill has rolled back is resumed in its place. */
  async attempt(step: Step, sandbox: ModelledSandbox | undefined, chance: Chance): Promise<boolean> {
    if (!sandbox || !this.#sandboxes.has(sandbox)) return false;
    const choose = (): Step => (sandbox.isRunning || step === 'remove' ? step : 'resume');
    return (await this.#step(sandbox, chance, choose)).done === step;
  }

  async readBackAndRemove(sandbox: ModelledSandbox | undefined, chance: Chance): Promise<void> {
    while (sandbox && this.#sandboxes.has(sandbox))
      await this.#step(sandbox, chance, () => (sandbox.isRunning ? 'remove' : 'resume'));
  }

  /** After the last kill: reads back every sandbox and snapshot that is left, and removes them. */
  async windDown(chance: Chance): Promise<void> {
    for (const sandbox of [...this.#sandboxes]) await this.readBackAndRemove(sandbox, chance);
    // It also sweeps what killed builds have left.
    await this.build(chance);
    this.#named.push(this.#debian);
    for (let left = this.#named.length; left > 0; left--) await this.#retireOldest(chance);
    await this.#removeStrays();
    const listed: Array<{ name: string }> = await this.rig.cli.json('ls');
    // These are snapshots whose call was cut short.
    for (const { name } of listed) await this.rig.cli.ok('rm', name);
  }

  async #create(source: Named, node: Node): Promise<ModelledSandbox | undefined> {
    const { journal } = this.rig;
    const startedMs = Date.now();
    source.users++;
    try {
      const request = { templateID: source.name, timeout: TTL_SECONDS, onLoss: 'roll-back' as const };
      const { sandboxID } = await (await node.client()).create(request);
      const sandbox = new ModelledSandbox(this.rig, sandboxID, node, source.expected, startedMs);
      this.#sandboxes.add(sandbox);
      journal.count('create', `${sandboxID} on ${node.id} from ${source.name}`);
      return sandbox;
    } catch (error) {
      journal.judge('create', error, node.id, `${source.name} at ${startedMs}`, startedMs);
      await delay(GAP_AFTER_FAILURE_MS);
      return undefined;
    } finally {
      source.users--;
    }
  }

  async #step(
    sandbox: ModelledSandbox,
    chance: Chance,
    choose: (sandbox: ModelledSandbox) => Step,
  ): Promise<{ done?: Step; children: ModelledSandbox[] }> {
    const { journal } = this.rig;
    const earlierFaults = journal.faults.length;
    let step: Step = 'read back';
    try {
      if (!sandbox.isCondemned) await sandbox.catchUp();
      step = sandbox.isCondemned ? 'remove' : choose(sandbox);
      const children = await this.#perform(step, sandbox, chance);
      journal.count(step, `${sandbox.id} on ${sandbox.node.id}`);
      return { done: step, children: children ?? [] };
    } catch (error) {
      journal.judge(step, error, sandbox.node.id, sandbox.id, sandbox.aliveMs);
      // The model says nothing of a sandbox that has gone wrong.
      if (journal.faults.slice(earlierFaults).some((fault) => fault.includes(sandbox.id)))
        this.#sandboxes.delete(sandbox);
      await delay(GAP_AFTER_FAILURE_MS);
      return { children: [] };
    }
  }

  async #perform(step: Step, sandbox: ModelledSandbox, chance: Chance): Promise<ModelledSandbox[] | undefined> {
    if (step === 'fork') {
      const children = await sandbox.fork(1 + chance.below(2));
      for (const child of children) this.#sandboxes.add(child);
      return children;
    }
    if (step === 'write') await sandbox.write(chance);
    else if (step === 'read back') await sandbox.verify();
    else if (step === 'resume') await sandbox.resume(sandbox.node);
    else if (step === 'resume elsewhere') await sandbox.resume(present(this.rig.nodes.find((n) => n !== sandbox.node)));
    else if (step === 'snapshot') {
      const name = `taken-${++this.#names}`;
      this.#named.push({ name, expected: await sandbox.snapshot(name), isAcknowledged: true, users: 0 });
    } else if (step === 'remove') {
      await sandbox.remove();
      this.#sandboxes.delete(sandbox);
      this.#removedIds.add(sandbox.id);
    } else await sandbox.pause({ wait: step === 'durable pause', memory: step !== 'disk-only pause' });
    return undefined;
  }

  /** A name goes only when a sandbox that was made from it has been read back. */
  async #retireOldest(chance: Chance): Promise<void> {
    const { journal, nodes } = this.rig;
    const named = present(this.#named.shift());
    if (!named.isAcknowledged && !(await this.upkeep.hasName(named.name))) return;
    const sandbox = await this.#create(named, present(chance.pick(nodes)));
    if (!sandbox) return void this.#named.push(named);
    while (named.users > 0) await delay(100);
    // The sandbox's record alone must now keep the snapshot from prune.
    await this.upkeep.removeName(named.name);
    await this.readBackAndRemove(sandbox, chance);
    if (this.#removedIds.has(sandbox.id)) journal.count('snapshot read back', named.name);
  }

  /** A daemon that was killed may have made sandboxes of which nobody was told. One that was removed must stay so. */
  async #removeStrays(): Promise<void> {
    const { journal, victim } = this.rig;
    for (const { sandboxID } of await collect((await victim.client()).list())) {
      if (this.#removedIds.has(sandboxID)) journal.fault(`${sandboxID} was removed, and has come back.`);
      await (await victim.client()).remove(sandboxID);
    }
  }
}

export async function repeat(action: () => Promise<unknown>, chance: Chance, signal: AbortSignal): Promise<void> {
  while (await delay(chance.below(MAX_UPKEEP_GAP_MS), true, { signal }).catch(() => false)) await action();
}
