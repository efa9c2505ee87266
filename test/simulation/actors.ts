import { isKind, PAGE_BYTES, type RefName } from '../../core/index.js';
import { CELL, checkHeader, type SnapshotRecord } from '../../formats/index.js';
import {
  type Backend,
  commitSnapshot,
  Lease,
  prune,
  Repository,
  removeName,
  resolveSnapshot,
  tagSnapshot,
  upgrade,
} from '../../repository/index.js';
import { HARD_CASES } from './cases.js';
import { blindToBases } from './omissions.js';
import { type Disk, diskSource, PAGE_KINDS, readDisk, twinOf } from './pages.js';
import { type SimulatedProcess, TIMING } from './process.js';

export const NAMES: RefName[] = ['a:1', 'a:2', 'b:1'].map((text) => ({ name: text[0], tag: text[2] }));

/** The content of every snapshot whose commit was begun, by id. */
export type Disks = Map<string, Disk>;

export type Act = (process: SimulatedProcess, disks: Disks) => Promise<void>;

/** Often a snapshot that has just lost its name, which is what races with prune. */
function pickSnapshot({ repository, environment: { dice } }: SimulatedProcess, disks: Disks) {
  const byId = disks.size > 0 && dice.chance(0.5);
  return resolveSnapshot(repository, byId ? { id: dice.pick([...disks.keys()].slice(-4)) } : dice.pick(NAMES));
}

function planCommit({ environment: { dice } }: SimulatedProcess, disks: Disks, parent?: SnapshotRecord) {
  const id = `00000000-0000-7000-8000-${dice.bytes(6).toString('hex')}`;
  const first = dice.below(PAGE_KINDS);
  const fresh = Array.from({ length: 2 + dice.below(5) }, (_, page) => 1 + ((first + page) % PAGE_KINDS));
  const disk = parent ? [...disks.get(parent.id)!] : fresh;
  const changed = [...disk.keys()].filter(() => parent && dice.chance(0.5));
  for (const page of changed) disk[page] = dice.below(PAGE_KINDS + 1);
  disks.set(id, disk);
  return { id, parent, parts: { disk: diskSource(disk, parent && dice.chance(0.7) ? changed : undefined) } };
}

/** A near-duplicate of a sibling, which nothing keeps from being pruned meanwhile. */
function planTwin(process: SimulatedProcess, disks: Disks, sibling: SnapshotRecord) {
  const { id } = planCommit(process, disks);
  const { dice } = process.environment;
  const map = sibling.parts.disk;
  const disk = disks
    .get(sibling.id)!
    .filter((_, page) => page === 0 || dice.chance(0.8))
    .map(twinOf);
  disks.set(id, disk);
  const stretch = { first: 0, end: dice.chance(0.7) ? map.size / PAGE_BYTES : disk.length };
  const likenesses = {
    disk: async (positions: readonly number[]) => [{ map, stretches: positions.map(() => stretch) }],
  };
  // A second frame, which others may come to share. The pack then stays, with a dead delta in it.
  const state = diskSource(Array.from({ length: 3 }, () => 1 + dice.below(PAGE_KINDS)));
  return { id, parts: { disk: diskSource(disk), state }, likenesses };
}

export const write: Act = async (process, disks) => {
  const { dice } = process.environment;
  if (dice.chance(0.3)) {
    const twin = planTwin(process, disks, await pickSnapshot(process, disks));
    return void (await commitSnapshot(process.repository, { ...twin, names: [dice.pick(NAMES)] }));
  }
  const parent = dice.chance(0.4) ? await pickSnapshot(process, disks) : undefined;
  await commitSnapshot(process.repository, { ...planCommit(process, disks, parent), names: [dice.pick(NAMES)] });
};

/** Leaves two tags, and a pack of which a child still needs a part, or a twin needs bases. */
export const makeHistory: Act = async (process, disks) => {
  const { repository } = process;
  const { record } = await commitSnapshot(repository, { ...planCommit(process, disks), names: [NAMES[0]] });
  const plan = process.environment.dice.chance(0.5) ? planTwin : planCommit;
  await commitSnapshot(repository, { ...plan(process, disks, record), names: NAMES.slice(0, 2) });
};

export const createFormat1: Act = async ({ repository }) => {
  await repository.backend.create('config', repository.newConfig(1));
};

export const upgradeFormat: Act = async ({ repository }) => {
  await upgrade(repository);
};

export const tag: Act = async (process, disks) => {
  const { dice } = process.environment;
  if (dice.chance(0.5)) await removeName(process.repository, dice.pick(NAMES));
  else await tagSnapshot(process.repository, await pickSnapshot(process, disks), [dice.pick(NAMES)]);
};

export const read: Act = async (process, disks) => {
  const { repository, environment } = process;
  const { scheduler, dice, reach, fail } = environment;
  const record = await pickSnapshot(process, disks);
  await using lease = new Lease(repository, record, 'simulation');
  if (!(await lease.isHeld)) return reach(HARD_CASES.lateLease);

  for (let pass = 0; pass < 3; pass++) {
    await process.world.sleep(dice.below(4500));
    try {
      const disk = await readDisk(repository, record);
      if (disk.join() !== disks.get(record.id)!.join()) fail(`A reader of ${record.id} got wrong bytes.`);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      const renewals = [...process.leaseTimesMs, scheduler.nowMs];
      const hasLapsed = renewals.some((atMs, index) => index > 0 && atMs - renewals[index - 1] > TIMING.leaseExpiryMs);
      if (!hasLapsed) fail(`A leased reader of ${record.id} failed: ${error.message}`);
      return reach(HARD_CASES.lapsedLease);
    }
  }
};

/**
 * 0.1.0 knows no permits, so it takes each for the outcome of a commit, and clears it as that. It knows no bases
 * either, and only the round's cell stops it here, as if it had read the config before an upgrade.
 */
function asOldCollector({ repository }: SimulatedProcess) {
  const [real, seen] = ['outcomes/permit-', 'outcomes/unknown-'];
  const toReal = (key: string) => key.replace(seen, real);
  const { backend } = repository;
  const view = {
    ...Object.fromEntries(
      ['put', 'replaceCell', 'stage', 'completeStaged', 'abortStaged', 'listStaged', 'nowMs'].map((call) => [
        call,
        backend[call].bind(backend),
      ]),
    ),
    location: backend.location,
    async getCell(key) {
      const cell = await backend.getCell(key);
      if (cell) checkHeader({ ...CELL, newestVersion: 1 }, cell.bytes);
      return cell;
    },
    get: (key, options) => backend.get(toReal(key), options),
    create: (key, bytes) => backend.create(toReal(key), bytes),
    delete: (keys) => backend.delete(keys.map(toReal)),
    async *list(prefix) {
      if (prefix.endsWith(real)) return;
      for await (const object of backend.list(prefix)) yield { ...object, key: object.key.replace(real, seen) };
    },
  } as Backend;
  return blindToBases(new Repository(view, repository.world, repository.timing));
}

export const collect: Act = async (process) => {
  const { dice } = process.environment;
  const policy = { keepLast: dice.chance(0.4) ? 1 : undefined, buildCacheMs: dice.chance(0.5) ? 0 : undefined };
  const isOld = process.environment.startsAtFormat1 && dice.chance(0.6);
  // 0.1.0 has no budget, and remembers nothing.
  const maxBytes = dice.chance(0.15) ? dice.below(4000) : undefined;
  const maxDurationMs = dice.chance(0.15) ? dice.below(3000) : undefined;
  const additions = isOld ? {} : { maxBytes, maxDurationMs, localFiles: process.environment.localFiles };
  const repository = isOld ? asOldCollector(process) : process.repository;
  await prune(repository, { graceMs: dice.chance(0.85) ? 0 : 7500, ...policy, ...additions });
};
