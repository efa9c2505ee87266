import { collect, forEachConcurrent, ignoreKinds, present, type WorkOptions } from '../../core/index.js';
import { basePacksOf, type PackRef, type PackTable } from '../../formats/index.js';
import { PREFIXES, packKey, parseObjectId } from '../keys.js';
import type { Marks } from '../prune/marks.js';
import type { Repository } from '../repository.js';
import type { Findings } from './findings.js';
import { readPackContent } from './pack-content.js';
import { chooseAmong, type Reading } from './reading.js';

const CONCURRENT_TABLES = 32;
/** A pack is held whole while it is verified. */
const CONCURRENT_PACKS = 3;

/** Checks that each pack holds the pages in use, and reads the chosen packs in full. Gives the bytes read. */
export async function checkPacks(
  repository: Repository,
  marks: Marks,
  reading: Reading,
  findings: Findings,
  { signal, onProgress }: WorkOptions,
): Promise<{ packs: number; readBytes: number }> {
  const sizes = new Map<string, number>();
  for (const { key, size } of await collect(repository.backend.list(PREFIXES.packs, { signal }))) {
    const id = parseObjectId(key);
    if (id !== undefined) sizes.set(id, size);
  }
  const chosen = new Set(chooseAmong(reading, [...sizes.keys()].map(packKey), repository.world));
  const toRead = new Set([...sizes.keys()].filter((id) => chosen.has(packKey(id))));

  const readTable = (ref: PackRef): Promise<PackTable | undefined> =>
    findings.attempt(packKey(ref.id), () => repository.packs.freshTable(ref, signal), ref);
  await marks.addBases(readTable);
  await forEachConcurrent(marks.packs.values(), CONCURRENT_TABLES, async ({ ref, masks }) => {
    const table = await readTable(ref);
    if (!table) return;
    if (table.size !== sizes.get(ref.id)) toRead.add(ref.id);
    const lostMasks = lostPages(table, masks);
    for (const index of await deltasOfDeltas(repository, table)) if (masks[index]) lostMasks.set(index, masks[index]);
    if (lostMasks.size === 0) return;
    findings.add({
      key: packKey(ref.id),
      problem: 'the pack has lost pages that are in use',
      isAbsence: true,
      lostMasks,
      pack: ref,
    });
  });

  let done = 0;
  // A base that failed a delta is read too, to find what is wrong with it.
  for (let readCount = 0; readCount < toRead.size; ) {
    const unread = [...toRead].slice(readCount);
    readCount = toRead.size;
    const total = unread.reduce((sum, id) => sum + (sizes.get(id) ?? 0), done);
    await forEachConcurrent(unread, CONCURRENT_PACKS, async (id) => {
      const failedBases = await readPack(repository, id, marks.packs.get(id)?.ref, findings, signal);
      for (const base of failedBases) if (marks.packs.has(base.id) && sizes.has(base.id)) toRead.add(base.id);
      done += sizes.get(id) ?? 0;
      onProgress?.({ phase: 'Reading data', done, total });
    });
  }
  return { packs: sizes.size, readBytes: done };
}

function lostPages({ frames }: PackTable, needed: Uint16Array): Map<number, number> {
  const lost = new Map<number, number>();
  for (const [index, { presentMask, isDamaged }] of frames.entries()) {
    const mask = present(needed[index]) & ~(isDamaged ? 0 : presentMask);
    if (mask !== 0) lost.set(index, mask);
  }
  return lost;
}

/** The frames that name a delta as a base, which no reader accepts. */
async function deltasOfDeltas({ packs }: Repository, { frames }: PackTable): Promise<number[]> {
  const tables = new Map<string, PackTable | undefined>();
  for (const pack of basePacksOf(frames))
    if (pack.hasDeltas) tables.set(pack.id, await packs.table(pack).catch(ignoreKinds('damaged')));
  if (tables.size === 0) return [];
  return [...frames.keys()].filter((frame) =>
    frames[frame]?.bases?.some(({ pack, index }) => tables.get(pack.id)?.frames[index]?.bases),
  );
}

/** Gives the packs that could not give it a base. */
async function readPack(
  repository: Repository,
  id: string,
  known: PackRef | undefined,
  findings: Findings,
  signal?: AbortSignal,
): Promise<PackRef[]> {
  const key = packKey(id);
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
