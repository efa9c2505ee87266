import { forEachConcurrent, ignoreKinds, present } from '../../core/index.js';
import type { PackRef, PackTable } from '../../formats/index.js';
import { PREFIXES, packKey, parseObjectId } from '../keys.js';
import type { TableFacts } from '../prune/facts.js';
import type { Marks } from '../prune/marks.js';
import type { Repository } from '../repository.js';
import { Cursor, folded } from '../spill/cursor.js';
import type { Row } from '../spill/row-blocks.js';
import type { Findings } from './findings.js';
import { readPackContent } from './pack-content.js';
import { chooserAmong, type Reading } from './reading.js';

/** A pack is held whole while it is verified. */
const CONCURRENT_PACKS = 3;

/** Checks that each pack holds the pages in use, and reads the chosen packs in full. Gives the bytes read. */
export async function checkPacks(
  marks: Marks,
  reading: Reading,
  findings: Findings,
): Promise<{ packs: number; readBytes: number }> {
  const { scan } = marks;
  const { repository, signal } = scan;
  const listing = await scan.list(PREFIXES.packs);
  let packs = 0;
  for await (const [key] of scan.inPhase('Counting packs', listing)) if (parseObjectId(key) !== undefined) packs++;
  const toRead = scan.rows<number>();
  const isChosen = chooserAmong(reading, packs, repository.world);
  for (const [key, { size }] of reading === 0 ? [] : listing)
    if (parseObjectId(key) !== undefined && isChosen(key)) toRead.add(key, size);

  // Those of packs with deltas are remembered from the marking, or have been found damaged there.
  const tables = marks.withTables(marks.packs(), async ({ key, ref }) =>
    findings.has(key) ? undefined : findings.attempt(key, () => marks.readTable(ref), ref),
  );
  const liveRefs = scan.rows<PackRef>();
  for await (const { pack, listed, table } of scan.inPhase('Checking packs', tables, packs)) {
    const { key, ref, masks } = pack;
    if (listed) liveRefs.add(key, ref);
    if (!table) continue;
    if (table.size !== listed?.size) toRead.add(key, listed?.size ?? 0);
    const lostMasks = lostPages(table, masks);
    for (const index of await deltasOfDeltas(repository, table)) if (masks[index]) lostMasks.set(index, masks[index]);
    if (lostMasks.size > 0)
      findings.add({ key, problem: 'the pack has lost pages that are in use', isAbsence: true, lostMasks, pack: ref });
  }

  let [done, total] = [0, 0];
  const failedBases = new Set<string>();
  const readAll = async (sizes: () => Iterable<Row<number>>): Promise<void> => {
    for (const [, size] of sizes()) total += size;
    const refs = new Cursor(liveRefs);
    await forEachConcurrent(sizes(), CONCURRENT_PACKS, async ([key, size]) => {
      for (const { id } of await readPack(repository, key, refs.find(key), findings, signal))
        failedBases.add(packKey(id));
      done += size;
      scan.options.onProgress?.({ phase: 'Reading data', done, total });
    });
  };
  await readAll(() => folded(toRead, Math.max));
  // A base that failed a delta is read too, to find what is wrong with it.
  while (failedBases.size > 0) {
    const [read, live, stored] = [new Cursor(toRead), new Cursor(liveRefs), new Cursor(listing)];
    const keys = [...failedBases].sort().filter((key) => read.find(key) === undefined && live.find(key));
    const unread = keys.map((key): Row<number> => [key, present(stored.find(key)).size]);
    failedBases.clear();
    for (const [key, size] of unread) toRead.add(key, size);
    await readAll(() => unread);
  }
  return { packs, readBytes: done };
}

function lostPages({ presentMasks, damagedFrames }: TableFacts, needed: Uint16Array): Map<number, number> {
  const lost = new Map<number, number>();
  for (const [index, presentMask] of presentMasks.entries()) {
    const mask = present(needed[index]) & ~(damagedFrames.includes(index) ? 0 : presentMask);
    if (mask !== 0) lost.set(index, mask);
  }
  return lost;
}

/** The frames that name a delta as a base, which no reader accepts. */
async function deltasOfDeltas({ packs }: Repository, { basePacks, bases }: TableFacts): Promise<number[]> {
  const tables: Array<PackTable | undefined> = [];
  for (const pack of basePacks)
    tables.push(pack.hasDeltas ? await packs.table(pack).catch(ignoreKinds('damaged')) : undefined);
  return bases.flatMap(([frame, basePack, baseFrame]) => (tables[basePack]?.frames[baseFrame]?.bases ? [frame] : []));
}

/** Gives the packs that could not give it a base. */
async function readPack(
  repository: Repository,
  key: string,
  known: PackRef | undefined,
  findings: Findings,
  signal?: AbortSignal,
): Promise<PackRef[]> {
  const id = present(parseObjectId(key));
  const pack = known ?? (await findings.attempt(key, () => repository.packs.identify(id, signal)));
  const content = pack && (await findings.attempt(key, () => readPackContent(repository, pack, signal), pack));
  if (!content?.problem) return content?.failedBases ?? [];
  const lostMasks = findings.get(key)?.lostMasks ?? new Map<number, number>();
  for (const [index, { presentMask }] of content.table.frames.entries()) {
    if (presentMask !== 0 && !content.frames[index]?.hashes && !content.frames[index]?.lacksBase)
      lostMasks.set(index, presentMask | (lostMasks.get(index) ?? 0));
  }
  findings.add({ key, problem: `the pack ${content.problem}`, isAbsence: false, lostMasks, pack });
  return content.failedBases;
}
