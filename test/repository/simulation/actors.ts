import { isKind, type RefName } from '../../../core/index.js';
import type { SnapshotRecord } from '../../../formats/index.js';
import {
  changeSandboxRecord,
  commitSnapshot,
  Lease,
  loadRecord,
  prune,
  readSandboxRecord,
  removeName,
  resolveSnapshot,
  tagSnapshot,
} from '../../../repository/index.js';
import { type Disk, diskSource, PAGE_KINDS, readDisk } from './pages.js';
import { type SimulatedProcess, TIMING } from './process.js';

export const NAMES: RefName[] = ['a:1', 'a:2', 'b:1'].map((text) => ({ name: text[0], tag: text[2] }));
export const SANDBOX_ID = 'box';

/** What the actors know between them, and what they report. */
export interface Ledger {
  /** The content of every snapshot whose commit was begun, by id. */
  disks: Map<string, Disk>;
  reach(event: string): void;
  fail(reason: string): void;
}

export type Act = (process: SimulatedProcess, ledger: Ledger) => Promise<void>;

/** Often a snapshot that has just lost its name, which is what races with prune. */
function pickSnapshot({ repository, environment: { dice } }: SimulatedProcess, { disks }: Ledger) {
  const byId = disks.size > 0 && dice.chance(0.5);
  return resolveSnapshot(repository, byId ? { id: dice.pick([...disks.keys()].slice(-4)) } : dice.pick(NAMES));
}

function planCommit({ environment: { dice } }: SimulatedProcess, ledger: Ledger, parent?: SnapshotRecord) {
  const id = `00000000-0000-7000-8000-${dice.bytes(6).toString('hex')}`;
  const first = dice.below(PAGE_KINDS);
  const fresh = Array.from({ length: 2 + dice.below(5) }, (_, page) => 1 + ((first + page) % PAGE_KINDS));
  const disk = parent ? [...ledger.disks.get(parent.id)!] : fresh;
  const changed = [...disk.keys()].filter(() => parent && dice.chance(0.5));
  for (const page of changed) disk[page] = dice.below(PAGE_KINDS + 1);
  ledger.disks.set(id, disk);
  return { id, parent, parts: { disk: diskSource(disk, parent && dice.chance(0.7) ? changed : undefined) } };
}

export const write: Act = async (process, ledger) => {
  const { dice } = process.environment;
  const parent = dice.chance(0.4) ? await pickSnapshot(process, ledger) : undefined;
  await commitSnapshot(process.repository, { ...planCommit(process, ledger, parent), names: [dice.pick(NAMES)] });
  ledger.reach('a commit is acknowledged');
};

/** Leaves two tags, and a pack that a child still needs a part of. */
export const makeHistory: Act = async (process, ledger) => {
  const { repository } = process;
  const { record } = await commitSnapshot(repository, { ...planCommit(process, ledger), names: [NAMES[0]] });
  await commitSnapshot(repository, { ...planCommit(process, ledger, record), names: NAMES.slice(0, 2) });
};

export const tag: Act = async (process, ledger) => {
  const { dice } = process.environment;
  if (dice.chance(0.5)) await removeName(process.repository, dice.pick(NAMES));
  else await tagSnapshot(process.repository, await pickSnapshot(process, ledger), [dice.pick(NAMES)]);
};

/** A sandbox pins its base, commits diffs against whatever it pins, and is removed. Its node may be down for long. */
export const runSandbox: Act = async (process, ledger) => {
  const { repository, environment } = process;
  const current = await readSandboxRecord(repository, SANDBOX_ID);
  if (!current) {
    const base = await pickSnapshot(process, ledger);
    return changeSandboxRecord(
      repository,
      SANDBOX_ID,
      [base],
      (now) => now ?? { owner: null, pins: [base], data: null },
    );
  }
  if (environment.dice.chance(0.2)) return changeSandboxRecord(repository, SANDBOX_ID, [], () => null);
  const parent = await loadRecord(repository, current.pins.at(-1)!);
  await commitSnapshot(repository, {
    ...planCommit(process, ledger, parent),
    sandbox: { id: SANDBOX_ID, change: (now, record) => (now ? { ...now, pins: [now.pins[0], record] } : 'unchanged') },
  });
  ledger.reach('a sandbox commits a diff against a snapshot that only it holds');
};

export const read: Act = async (process, ledger) => {
  const { repository, environment } = process;
  const { scheduler, dice } = environment;
  const record = await pickSnapshot(process, ledger);
  await using lease = new Lease(repository, record, 'simulation');
  if (!(await lease.isHeld)) return ledger.reach('a lease lands too late, and its holder is told');

  for (let pass = 0; pass < 3; pass++) {
    await scheduler.sleep(dice.below(900));
    try {
      const disk = await readDisk(repository, record);
      if (disk.join() !== ledger.disks.get(record.id)!.join()) ledger.fail(`A reader of ${record.id} got wrong bytes.`);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      const renewals = [...process.leaseTimesMs, scheduler.nowMs];
      const hasLapsed = renewals.some((atMs, index) => index > 0 && atMs - renewals[index - 1] > TIMING.leaseExpiryMs);
      if (!hasLapsed) ledger.fail(`A leased reader of ${record.id} failed: ${error.message}`);
      return ledger.reach('a lease lapses in an outage');
    }
  }
};

export const collect: Act = async ({ repository, environment: { dice } }) => {
  await prune(repository, { graceMs: dice.chance(0.85) ? 0 : 1500, keepLast: dice.chance(0.4) ? 1 : undefined });
};
