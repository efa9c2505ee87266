import { appendFileSync } from 'node:fs';
import { errorMessage, toSnapyardError } from '../../core/index.js';

/** A VMM that waits in the warm pool may be handed out just after it was killed. */
const NOTICE_MS = 5000;
/** What the API and envd say of a sandbox that was rolled back just before a command. */
const ROLLED_BACK_CODES = ['sandbox-paused', 'sandbox-not-running'];

const NO_ROOM_CODES = ['disk-full', 'node-full'];
const NO_STORE_CODES = ['store-away', 'folder-stalled', 's3-unreachable', 'write-aborted', 'vm-stalled'];
/** After an outage, so long may pass until everyone has noticed its end. */
const RECOVERY_MS = 20_000;

export const REPOSITORY = 'the repository';
export const REFUSED_FOR_ROOM = 'start refused for room';

export interface Outage {
  /** The repository, which is frozen, or a node, whose state directory is full. */
  subject: string;
  untilMs: number;
}

export interface Kill {
  /** A node's id, or the name of a command. */
  victim: string;
  /** Until when it may make calls fail. A daemon's lasts until that is ready again. */
  untilMs: number;
  /** A VMM's kill explains the trouble of one sandbox only. */
  isOfOneVm: boolean;
  blamedFor?: string;
}

/** What was done, what was killed, and each failure that no kill or outage explains. */
export class Journal {
  readonly done = new Map<string, number>();
  readonly cutShort = new Map<string, number>();
  readonly kills: Kill[] = [];
  readonly faults: string[] = [];
  readonly #outages: Outage[] = [];

  constructor(private readonly path: string) {}

  note(line: string): void {
    appendFileSync(this.path, `${Date.now()} ${line}\n`);
  }

  count(what: string, subject = '', tally = this.done): void {
    tally.set(what, (tally.get(what) ?? 0) + 1);
    this.note(`${what} ${subject}`);
  }

  fault(message: string): void {
    this.faults.push(message);
    this.note(`FAULT ${message}`);
    console.error(`Fault: ${message}`);
  }

  /** It lasts until its `untilMs` is set. */
  beginOutage(subject: string): Outage {
    const outage = { subject, untilMs: Infinity };
    this.#outages.push(outage);
    return outage;
  }

  wasOut(subject: string, sinceMs = Date.now()): boolean {
    return this.#outages.some((outage) => outage.subject === subject && outage.untilMs >= sinceMs - RECOVERY_MS);
  }

  /** Whether a kill since then accounts for what happened to `subject`. */
  explains(victim: string, subject: string, sinceMs: number): boolean {
    const recent = this.kills.filter((kill) => kill.victim === victim && kill.untilMs >= sinceMs - NOTICE_MS);
    if (recent.some(({ isOfOneVm, blamedFor }) => !isOfOneVm || blamedFor === subject)) return true;
    const unspent = recent.find(({ blamedFor }) => blamedFor === undefined);
    if (unspent) unspent.blamedFor = subject;
    return unspent !== undefined;
  }

  /** Even under a kill, nothing may be reported as damaged, missing or unexpected. An outage never excuses a guest. */
  judge(what: string, error: unknown, victim: string, subject: string, sinceMs: number): void {
    const { kind, code } = toSnapyardError(error);
    const account = `${subject} on ${victim}: ${code}: ${errorMessage(error)}`;
    const followsOutage =
      (NO_ROOM_CODES.includes(code) && this.wasOut(victim)) ||
      (NO_STORE_CODES.includes(code) && this.wasOut(REPOSITORY));
    const mayFollowKill = kind === 'unavailable' || ROLLED_BACK_CODES.includes(code);
    if (followsOutage && code === 'node-full') this.count(REFUSED_FOR_ROOM, account);
    if (followsOutage || (mayFollowKill && this.explains(victim, subject, sinceMs)))
      this.count(what, `cut short, ${account}`, this.cutShort);
    else this.fault(`${what} ${account}`);
  }
}
