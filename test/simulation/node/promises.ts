// What the product promises of sandboxes. It is judged only by what users were told, what guests saw, and the store.

import { CELL, decodeDocument, type RecordName, SANDBOX } from '../../../formats/index.js';
import type { SandboxInfo } from '../../../runtime/sandbox/index.js';
import { HARD_CASES } from '../cases.js';
import type { SimulatedProcess } from '../process.js';
import { running } from '../scheduler.js';
import type { Cluster } from './cluster.js';
import type { Guest } from './guest.js';
import type { SimulatedNode } from './node.js';
import { follows, type GuestState } from './states.js';

/** A capture is synced after 2 s, and the simulated disk then needs less than a second. */
const SYNCED_AFTER_MS = 3000;

export interface StoredSandbox {
  owner: string | null;
  pins: RecordName[];
  data: { state: string; committed: RecordName };
}

export function decodeSandbox(cell: Buffer | undefined) {
  const value = cell && decodeDocument(CELL, cell).value;
  return value ? (decodeDocument(SANDBOX, value) as StoredSandbox) : undefined;
}

/** What is known of one sandbox. */
export class Facts {
  record: StoredSandbox | undefined;
  committed: GuestState | undefined;
  /** Whether a user has been told of it. */
  isCreated = false;
  mayBeRemoved = false;
  /** Its record was last written by a daemon that had gone, so that the next may not know of it. */
  isLate = false;
  /** The nodes that were asked to adopt it, and those that it was adopted from. */
  readonly adopters = new Set<string>();
  readonly givenUp = new Set<string>();
  /** The last write that a user was told of, and the loss that the sandbox showed then. */
  written: { state: GuestState; loss: string | undefined } | undefined;
  /** The last pause that a user was told of. It lapses when the node that alone has it is adopted from, or
   * loses power too soon. A resume disturbs it, and so do those two events. */
  pause: { state: GuestState; daemon: SimulatedProcess; atMs: number; isUndisturbed: boolean } | undefined;
  /** What its first guest started from. */
  firstState: GuestState | undefined;
  resumesBegun = 0;
  resumesEnded = 0;
}

export class Promises {
  readonly sandboxes = new Map<string, Facts>();

  constructor(private readonly cluster: Cluster) {}

  of(id: string) {
    if (!this.sandboxes.has(id)) this.sandboxes.set(id, new Facts());
    return this.sandboxes.get(id)!;
  }

  onRecordWritten(writer: SimulatedProcess, id: string, next: StoredSandbox | undefined) {
    const { fail, reach, note, store } = this.cluster.environment;
    const facts = this.of(id);
    const { record: last } = facts;
    facts.record = next;
    facts.isLate = writer.hasEnded;
    const committed = next && this.cluster.states.storedIn(store, next.data.committed);
    note(next ? `${id} is ${next.data.state} on ${next.owner}, committed at ${committed?.stamp}` : `${id} is removed`);

    if (this.#guestsOf(id).some(({ node, isGivenUp }) => isGivenUp && node === writer.node))
      fail(`${writer.role} has written the record of ${id} for a VM that it had lost.`);
    if (last && last.owner !== writer.role && last.data.state === 'running') {
      if (!facts.adopters.has(writer.role))
        fail(`${writer.role} has written the record of ${id}, which runs on ${last.owner}.`);
      facts.givenUp.add(last.owner!);
      if (!follows(facts.committed, facts.pause?.state)) facts.pause = undefined;
      if (facts.pause) facts.pause.isUndisturbed = false;
      for (const guest of this.#guestsOf(id)) guest.isGivenUp = true;
      if (this.#guestsOf(id).length > 0) reach(HARD_CASES.adoptedAlive);
    } else if (last && next && last.owner !== writer.role) reach(HARD_CASES.movedAtRest);

    if (!next) {
      if (facts.isCreated && !facts.mayBeRemoved) fail(`${id} is gone, though nobody removed it.`);
      return;
    }
    if (next.owner) facts.givenUp.delete(next.owner);
    if (!committed) fail(`The checkpoint of ${id} has lost data, or holds wrong bytes.`);
    else if (!follows(committed, facts.committed)) fail(`The record of ${id} has gone back on a commit.`);
    // Nobody was told of a write that outlived its daemon, so the next daemon may replace it.
    if (!writer.hasEnded || !writer.node!.daemon) facts.committed = committed;
    this.#checkWhoRuns(id);
  }

  onGuestStarted(guest: Guest) {
    const { fail, note } = this.cluster.environment;
    const { sandboxId: id, node, state } = guest;
    const facts = this.of(id);
    note(`${node.id} runs ${id} from ${state.stamp}`);
    facts.firstState ??= state;
    guest.isGivenUp = facts.givenUp.has(node.id);
    if (guest.isGivenUp) return;
    this.#checkWhoRuns(id);
    if (!follows(state, facts.pause?.state)) fail(`${id} has started without a pause that was acknowledged.`);
    if (!follows(state, facts.committed)) fail(`${id} has started without its last commit.`);
  }

  /** Until its record is written, a new sandbox may lose its template, and then its start fails. */
  onReadFailed(node: SimulatedNode, id: string, reason: string) {
    const facts = this.of(id);
    if (facts.record && !facts.givenUp.has(node.id) && facts.record.owner === node.id)
      this.cluster.environment.fail(`A guest of ${id} cannot read: ${reason}`);
  }

  /** A sandbox never goes back in silence. */
  onWritten({ sandboxId: id, state, isGivenUp }: Guest, info: SandboxInfo | undefined) {
    if (isGivenUp || !info) return;
    const facts = this.of(id);
    const loss = JSON.stringify(info.loss);
    if (facts.written && !follows(state, facts.written.state)) {
      if (loss === facts.written.loss || !loss) this.cluster.environment.fail(`${id} has gone back in silence.`);
      this.cluster.environment.reach(HARD_CASES.rolledBack);
    }
    facts.written = { state, loss };
  }

  onPowerLost(node: SimulatedNode) {
    const { scheduler, environment } = this.cluster;
    for (const facts of this.sandboxes.values()) {
      const { pause } = facts;
      if (pause?.daemon.node !== node || facts.record?.data.state !== 'running') continue;
      const { daemon, atMs, isUndisturbed } = pause;
      const isSynced =
        daemon === node.daemon && scheduler.nowMs - Math.max(atMs, daemon.frozenUntilMs) > SYNCED_AFTER_MS;
      if (isSynced && isUndisturbed) environment.reach(HARD_CASES.syncedPause);
      else if (follows(facts.committed, pause.state)) pause.isUndisturbed = false;
      else facts.pause = undefined;
    }
  }

  /** For when every commit has been published. */
  checkAtRest() {
    const { fail } = this.cluster.environment;
    for (const [id, { record, committed, pause, mayBeRemoved }] of this.sandboxes) {
      if (mayBeRemoved || !pause) continue;
      if (!follows(committed, pause.state)) fail(`${id} has ended up without a pause that was acknowledged.`);
      if (pause.isUndisturbed && record?.data.state !== 'paused')
        fail(`${id} was paused, and is now ${record?.data.state}.`);
    }
  }

  findUnlisted({ id: nodeId, orchestrator, daemon }: SimulatedNode) {
    const { process } = running;
    running.process = daemon;
    const listed = orchestrator?.list().map(({ id }) => id);
    running.process = process;
    for (const [id, { record, isCreated, isLate, mayBeRemoved }] of this.sandboxes) {
      if (record?.owner === nodeId && isCreated && !isLate && !mayBeRemoved && listed?.includes(id) === false)
        return `${nodeId} does not list ${id}`;
    }
    return undefined;
  }

  #guestsOf(id: string) {
    return this.cluster.nodes.flatMap(({ guests }) => guests.filter(({ sandboxId }) => sandboxId === id));
  }

  /** Only the node that the record names may run a sandbox, and only while no other node may take it. */
  #checkWhoRuns(id: string) {
    const { fail } = this.cluster.environment;
    const { record } = this.of(id);
    const guests = this.#guestsOf(id).filter(({ isGivenUp }) => !isGivenUp);
    if (guests.length > 1) fail(`${id} runs twice.`);
    for (const { node } of guests) {
      if (!record || (record.owner === node.id && record.data.state === 'running')) continue;
      fail(`${node.id} runs ${id}, whose record says ${record.data.state} on ${record.owner}.`);
    }
  }
}
