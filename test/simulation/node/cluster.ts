// Two nodes, their users, and what befalls them.
import { errorMessage, toSnapyardError } from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import { commitSnapshot, prune, removeName } from '../../../repository/index.js';
import { parseSandboxKey, parseSnapshotKey, refKey } from '../../../repository/keys.js';
import { AGENT_PROTOCOL_VERSION } from '../../../runtime/agent/index.js';
import type { Disks } from '../actors.js';
import { storedRecord, targetsOf } from '../audit.js';
import { HARD_CASES } from '../cases.js';
import { diskSource } from '../pages.js';
import { CALM, type Environment, type Request, SimulatedProcess, TIMING, type Weather } from '../process.js';
import type { Dice, Scheduler } from '../scheduler.js';
import { IDENTITY } from './guest.js';
import { SimulatedNode } from './node.js';
import { decodeSandbox, Promises } from './promises.js';
import type { Script } from './races.js';
import { GUEST_SIZE, GuestStates } from './states.js';
import { adopt, type Call, create, fork, pause, remove, resume, setNetwork, snapshot, work } from './users.js';

const TEMPLATE = { name: 'template', tag: 'latest' };
const USERS = 2;
const CALLS_PER_USER = 7;
const CALLS_WHILE_RUNNING = [work, work, work, work, pause, pause, pause, pause, snapshot, fork, resume, setNetwork];
const CALLS_AT_REST = [resume, resume, resume, resume, resume, resume, pause, snapshot, fork, setNetwork];
/** A stalled request, a record's retry and a check of ownership fit into this several times. */
const SETTLING_MS = 120_000;

export class Cluster {
  readonly dice: Dice;
  readonly scheduler: Scheduler;
  readonly nodes: SimulatedNode[];
  readonly states = new GuestStates();
  readonly promises = new Promises(this);
  readonly templates = [TEMPLATE.name];
  /** The ids that the template's name has held, in order. */
  readonly generations: string[] = [];
  /** Those that were acknowledged, by name. */
  readonly snapshots = new Map<string, SnapshotRecord>();
  /** Faults that are aimed at a moment which chance alone seldom hits. */
  readonly #mishaps: Array<Promise<void>> = [];
  readonly #commits = new Map<string, { daemon: SimulatedProcess; record: SnapshotRecord }>();

  constructor(
    readonly environment: Environment,
    public weather: Weather,
    readonly disks: Disks,
  ) {
    this.dice = environment.dice;
    this.scheduler = environment.scheduler;
    this.nodes = ['node-a', 'node-b'].map((id) => new SimulatedNode(id, this));
  }

  async buildTemplate({ repository }: SimulatedProcess) {
    const { disk, memory, stamp } = this.states.add(this.dice);
    const parts = {
      disk: diskSource(disk),
      memory: { ...diskSource(memory), size: GUEST_SIZE.memoryBytes },
      state: diskSource([stamp]),
      kernel: diskSource([]),
      initrd: diskSource([]),
    };
    const machine = { ...IDENTITY, agentProtocol: AGENT_PROTOCOL_VERSION };
    const beforePublish = async ({ id }) => void this.generations.push(id);
    const request = { parts, machine, resources: GUEST_SIZE, names: [TEMPLATE], beforePublish };
    this.disks.set((await commitSnapshot(repository, request)).record.id, disk);
  }

  /** A script takes the place of all that is left to chance. */
  async play(script?: Script) {
    this.nodes[1].isOld = !script && this.dice.chance(0.3);
    await Promise.all(this.nodes.map((node) => node.start()));
    await (script ? script(this, this.nodes[0], this.nodes[1]) : this.#playByChance());
    await this.#settle();
    await this.#clear();
  }

  /** Only daemons matter here. A collector only ever writes a record again as it is. */
  observe(process: SimulatedProcess, { verb, key }: Request, result: unknown) {
    const { store, reach } = this.environment;
    if (!process.node) return;
    const id = verb === 'replaceCell' && result ? parseSandboxKey(key) : undefined;
    if (id) {
      const record = decodeSandbox(store.objects.get(key)?.bytes);
      if (process.hasEnded && process.node.orchestrator && record && !this.promises.of(id).record)
        reach(HARD_CASES.lateRecord);
      this.promises.onRecordWritten(process, id, record);
    }
    const name = verb === 'put' && key.endsWith('.committed') ? parseSnapshotKey(key) : undefined;
    const record = name && storedRecord(store, name);
    if (!record) return;
    if (process.weather !== CALM && this.dice.chance(0.02)) this.#mishaps.push(this.#outlastLease(process));
    const earlier = this.#commits.get(record.id);
    if (earlier?.daemon === process && !storedRecord(store, earlier.record)) reach(HARD_CASES.prunedCommit);
    this.#commits.set(record.id, { daemon: process, record });
    if (record.createdMs < process.startedMs) reach(HARD_CASES.recoveredCapture);
    const isNamed = (snapshotId: string) =>
      store.keys('refs/').some((ref) => targetsOf(store, ref)[0]?.id === snapshotId);
    if (record.parent && !isNamed(record.parent)) reach(HARD_CASES.onlyHolder);
  }

  /** A call may meet a commit that prune took before it was pinned. */
  checkError(call: string, error: unknown) {
    const { kind, message } = toSnapyardError(error);
    if (['unavailable', 'conflict', 'not-found'].includes(kind)) return;
    this.environment.fail(`A ${call} failed: ${kind === 'damaged' ? message : (error as Error).stack}`);
  }

  async call(node: SimulatedNode, act: (call: Call) => Promise<void>, id = '') {
    const { daemon, orchestrator } = node;
    if (!daemon || !orchestrator) return;
    const { note } = this.environment;
    const name = act.name.replace(/\$\d+$/, '');
    note(`${node.id} is asked: ${name} ${id}`);
    try {
      await daemon.run(() => act({ cluster: this, node, orchestrator, id }));
      note(`${node.id} has ended: ${name} ${id}`);
    } catch (error) {
      note(`${node.id} refuses: ${name} ${id}: ${errorMessage(error)}`);
      this.checkError(name, error);
    }
  }

  async #playByChance() {
    const users = Array.from({ length: USERS }, () => this.#use());
    await Promise.all([...users, this.#dropTemplate(), ...this.nodes.map((node) => this.#afflict(node))]);
    await Promise.all(this.#mishaps);
  }

  /** Mostly asks the owner for what makes sense, and sometimes gives up waiting. */
  async #use() {
    const { dice, scheduler, nodes } = this;
    for (let turn = 0; turn < CALLS_PER_USER; turn++) {
      await scheduler.sleep(dice.below(dice.pick([100, 1000, 3000])));
      const known = [...this.promises.sandboxes].filter(([, { isCreated, record }]) => isCreated && record);
      let [node, act, id] = [dice.pick(nodes), create, ''];
      if (known.length > 0 && dice.chance(0.9)) {
        const [chosen, { record }] = dice.chance(0.6) ? known[0] : dice.pick(known);
        const owner = nodes.find((one) => one.id === record!.owner) ?? node;
        const other = nodes.find((one) => one !== owner)!;
        const isRunning = nodes.some(({ guests }) => guests.some(({ sandboxId }) => sandboxId === chosen));
        id = chosen;
        if (dice.chance(record!.data.state === 'running' ? 0.85 : 0.4)) node = owner;
        act = dice.pick(isRunning ? CALLS_WHILE_RUNNING : CALLS_AT_REST);
        if (dice.chance(record!.data.state === 'lost' ? 0.5 : 0.04)) act = remove;
        if (dice.chance(owner.orchestrator ? 0.05 : 0.3)) [node, act] = [other, adopt];
      }
      if (!node.daemon && dice.chance(0.5)) void node.start();
      if (act === pause && dice.chance(0.15)) this.#mishaps.push(this.#dieInOutage(node));
      const call = this.call(node, act, id);
      await Promise.race([call, scheduler.sleep(dice.pick([50, 3000, 3000]))]);
    }
  }

  /** Leaves a pause on the node's own disk only. */
  async #dieInOutage(node: SimulatedNode) {
    const { dice, scheduler } = this;
    this.environment.note(`${node.id} is cut off, and will die`);
    if (node.daemon) node.daemon.cutOffUntilMs = scheduler.nowMs + 5000;
    await scheduler.sleep(dice.below(5000));
    await node.kill({ losesPower: dice.chance(0.7) });
    void node.start();
  }

  /** Cuts a daemon off between a commit and its pin, until prune has been by. */
  async #outlastLease(daemon: SimulatedProcess) {
    const { dice, scheduler, environment } = this;
    await scheduler.sleep(150 + dice.below(200));
    environment.note(`${daemon.role} is cut off for longer than a lease`);
    daemon.cutOffUntilMs = scheduler.nowMs + 1.5 * TIMING.leaseExpiryMs;
    await scheduler.sleep(1.1 * TIMING.leaseExpiryMs);
    const collector = new SimulatedProcess('collector', environment, CALM);
    await collector
      .run(() => prune(collector.repository, { graceMs: 0 }))
      .catch((error) => this.checkError('prune', error));
  }

  /** Leaves the sandboxes as all that holds their template, by removing its name or moving it. */
  async #dropTemplate() {
    await this.scheduler.sleep(this.dice.below(6000));
    const process = new SimulatedProcess('operator', this.environment, CALM);
    if (this.dice.chance(0.45)) await process.run(() => removeName(process.repository, TEMPLATE));
    else if (this.dice.chance(0.5)) await process.run(() => this.buildTemplate(process));
  }

  async #afflict(node: SimulatedNode) {
    const { dice, scheduler, environment } = this;
    for (let turns = dice.below(3); turns > 0; turns--) {
      await scheduler.sleep(dice.below(7000));
      const { daemon, orchestrator } = node;
      const untilMs = scheduler.nowMs + dice.below(dice.pick([4000, 25_000]));
      const fault = dice.pick([
        'kill',
        'power',
        'power',
        'stop',
        'drain',
        'freeze',
        'cut off',
        'cut off',
        'panic',
        'mount',
      ]);
      environment.note(`${node.id} meets: ${fault}`);
      if (fault === 'kill' || fault === 'power') await node.kill({ losesPower: fault === 'power' });
      if (!daemon) continue;
      if (fault === 'freeze') daemon.frozenUntilMs = Math.max(daemon.frozenUntilMs, untilMs);
      if (fault === 'cut off') daemon.cutOffUntilMs = untilMs;
      if (fault === 'mount') daemon.after(0, () => node.mount?.kill());
      if (fault === 'panic') daemon.after(0, () => dice.pick(node.guests)?.crash());
      if (fault === 'drain' && orchestrator)
        await this.call(node, async function drain() {
          await orchestrator.drain();
        });
      if (fault === 'stop' || fault === 'drain') await node.stop();
      await scheduler.sleep(dice.below(2000));
      void node.start();
    }
  }

  async #until(describeWait: () => string | false | undefined) {
    const { scheduler, environment } = this;
    for (const deadlineMs = scheduler.nowMs + SETTLING_MS; describeWait(); await scheduler.sleep(500)) {
      if (scheduler.nowMs > deadlineMs) environment.fail(`In calm weather, ${describeWait()}.`);
    }
  }

  /** Once the faults end, every node comes back, stops what it has lost, and commits all that it has captured. */
  async #settle() {
    const { environment, nodes, promises, scheduler } = this;
    environment.note('the faults end');
    this.weather = CALM;
    await this.#until(() => {
      for (const node of nodes) {
        if (node.daemon) node.daemon.weather = CALM;
        else void node.start();
      }
      if (scheduler.nowMs <= environment.store.quietAtMs) return 'records are still being written';
      for (const { id, usage, guests, disk } of nodes) {
        if (!usage) return `${id} does not come back`;
        if (guests.some(({ isGivenUp }) => isGivenUp)) return `${id} still runs a sandbox that it has lost`;
        if (usage.pendingCommits > 0) return `${id} does not finish a commit`;
        if ([...disk.inodes.keys()].some((path) => path.includes('/notes/'))) return `${id} does not publish a change`;
      }
      return undefined;
    });
    promises.checkAtRest();
    // The reply to a write may still be on its way.
    await this.#until(() => nodes.map((node) => promises.findUnlisted(node)).find(Boolean));
    for (const [name, { id }] of this.snapshots) {
      const [target] = targetsOf(environment.store, refKey({ name, tag: 'latest' }));
      if (target?.id !== id) environment.fail(`The snapshot ${name} has lost its name.`);
    }
  }

  /** Every sandbox can be removed, and then no node keeps anything of it. */
  async #clear() {
    const { nodes, promises, dice } = this;
    const removals = new Map<string, Promise<void>>();
    await this.#until(() => {
      for (const [id, { record }] of promises.sandboxes) {
        if (!record || removals.has(id)) continue;
        const removal = this.call(nodes.find((node) => node.id === record.owner) ?? dice.pick(nodes), remove, id);
        removals.set(
          id,
          removal.finally(() => removals.delete(id)),
        );
      }
      if (removals.size > 0) return `${[...removals.keys()]} cannot be removed`;
      for (const { id, usage, guests, disk } of nodes) {
        if (guests.length > 0 || usage?.memoryBytes) return `${id} keeps a VM`;
        const paths = [...disk.inodes.keys(), ...[...disk.openFiles.values()].map(({ path }) => path)];
        const kept = paths.find((path) => /\/(notes\/|captures\/|(machine|vmm)-|ledger|fd\/)/.test(path));
        if (kept) return `${id} keeps ${kept}`;
      }
      return undefined;
    });
    await Promise.all(nodes.map((node) => node.stop()));
  }
}
