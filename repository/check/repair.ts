import { blake3Hex, ignoreKinds } from '../../core/index.js';
import { CONFIG, decodeDocument, RECORD, REF, type SnapshotRecord } from '../../formats/index.js';
import { readCell } from '../cells.js';
import { readRound, writeRound } from '../handshake/round.js';
import {
  CONFIG_KEY,
  committedKey,
  markerKey,
  PREFIXES,
  packKey,
  parseSnapshotKey,
  ROUND_KEY,
  recordKey,
  refKey,
  segmentKey,
} from '../keys.js';
import { segmentsOf } from '../prune/facts.js';
import type { Marks } from '../prune/marks.js';
import { getRecord } from '../records.js';
import type { Repository } from '../repository.js';
import { clearStaleSketchEntries } from '../sketches.js';
import { type CheckOptions, type CheckReport, type Examination, examine } from './check.js';
import { copyAgain } from './copy-again.js';
import { dropCachedSteps } from './drop-cached-steps.js';
import { Findings } from './findings.js';
import { type MendSources, mendPack } from './mend-pack.js';
import { rebuildIndex } from './rebuild-index.js';
import { readSubject, type Subject } from './snapshots.js';
import { checkHotSet } from './upkeep-objects.js';

export interface RepairOptions extends CheckOptions, MendSources {
  /** Writes a snapshot's damaged hot set again, if it can. One that is still damaged afterwards is deleted. */
  rebuildHotSet?(record: SnapshotRecord): Promise<void>;
}

export interface RepairReport extends CheckReport {
  /** The keys of the objects that were damaged and no longer are. The rest of the report is what remains. */
  repaired: string[];
  addedIndexEntries: number;
}

/** Checks, mends what it can, and checks again. It removes no name or snapshot but those of cached build steps. */
export async function repair(repository: Repository, options: RepairOptions = {}): Promise<RepairReport> {
  const { signal } = options;
  const seen = new Set<string>();
  let examination = await examine(repository, options.readShare ?? 0, options);
  using _last = { [Symbol.dispose]: (): void => examination[Symbol.dispose]() };
  const { readBytes } = examination.report;
  // Data that was sound is not read again.
  const examineAgain = (): Promise<Examination> => {
    examination[Symbol.dispose]();
    return examine(repository, seen, options);
  };
  // Mending a record or a segment can bring to light damage that lay behind it.
  while (examination.report.objects.some(({ key }) => !seen.has(key))) {
    const unseen = examination.report.objects.map(({ key }) => key).filter((key) => !seen.has(key));
    const needed = pagesInUse(examination.inventory.marks, new Set(unseen));
    for (const key of unseen.sort((a, b) => mendingOrder(a) - mendingOrder(b))) {
      seen.add(key);
      await mend(repository, key, examination, needed.get(key), options);
    }
    examination = await examineAgain();
  }
  // A base that stays lost may be done without, where the pages of its deltas can be found.
  const baseless = new Map(examination.impact.baseless);
  // And one that was mended may have come after its deltas.
  for (const { pack } of examination.findings.values()) if (pack?.hasDeltas) baseless.set(pack.id, pack);
  const needed = pagesInUse(examination.inventory.marks, new Set([...baseless.keys()].map(packKey)));
  for (const pack of baseless.values()) await mendPack(repository, pack, needed.get(packKey(pack.id)), options);
  if (baseless.size > 0) examination = await examineAgain();
  if (options.backup && examination.impact.subjects.length > 0) {
    for (const subject of examination.impact.subjects) await copyAgain(repository, options.backup, subject, options);
    examination = await examineAgain();
  }
  if (await dropCachedSteps(repository, examination.impact, signal)) examination = await examineAgain();
  await clearStaleSketchEntries(repository, signal);
  const remaining = new Set(examination.report.objects.map(({ key }) => key));
  return {
    ...examination.report,
    readBytes,
    repaired: [...seen].filter((key) => !remaining.has(key)).sort(),
    addedIndexEntries: await rebuildIndex(examination.inventory.marks),
  };
}

/** The masks of those among `keys` that are packs in use. */
function pagesInUse(marks: Marks, keys: ReadonlySet<string>): Map<string, Uint16Array> {
  const needed = new Map<string, Uint16Array>();
  for (const { key, masks } of keys.size > 0 ? marks.packs() : []) if (keys.has(key)) needed.set(key, masks);
  return needed;
}

/** Mending a pack needs the round, and rebuilding a hot set needs everything else. */
function mendingOrder(key: string): number {
  return key === ROUND_KEY ? 0 : key.endsWith('.hot') ? 2 : 1;
}

async function mend(
  repository: Repository,
  key: string,
  { findings, impact }: Examination,
  needed: Uint16Array | undefined,
  options: RepairOptions,
): Promise<void> {
  const { backend } = repository;
  const { signal } = options;
  const pack = findings.get(key)?.pack;
  const subject = impact.damagedRecords.get(key);
  if (key === CONFIG_KEY)
    await backend.put(key, repository.newConfig((await readRound(repository, signal)).format), { signal });
  else if (key === ROUND_KEY) await resetRound(repository, signal);
  else if (key.startsWith(PREFIXES.index) || key.startsWith(PREFIXES.sketches) || key.endsWith('.sketch'))
    await backend.delete([key], { signal });
  else if (key.startsWith(PREFIXES.outcomes)) {
    await backend.delete([markerKey(key.slice(PREFIXES.outcomes.length))], { signal });
    await backend.delete([key], { signal });
  } else if (key.endsWith('.hot')) await mendHotSet(repository, key, options);
  else if (parseSnapshotKey(key)?.kind === 'committed') await backend.put(key, Buffer.alloc(0), { signal });
  else if (subject) await restoreRecord(repository, subject, signal);
  else if (key.startsWith(PREFIXES.maps)) await restoreSegment(repository, key, impact.subjects, options);
  else if (pack) await mendPack(repository, pack, needed, options);
}

/** No collector can go on from a round that cannot be read, and what it has deleted so far had no root. */
async function resetRound(repository: Repository, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  const cell = await backend.getCell(ROUND_KEY, { signal }).catch(ignoreKinds('damaged'));
  if (!cell) await backend.delete([ROUND_KEY], { signal });
  // With the config lost too, it is safer to shut older releases out.
  const ofConfig = (await repository.readConfig(signal).catch(ignoreKinds('damaged')))?.format ?? CONFIG.version;
  // An upgrade that is under way has raised only the cell's.
  const format = Math.max(
    ofConfig,
    (await readCell(repository, ROUND_KEY, signal).catch(ignoreKinds('damaged')))?.format ?? 1,
  );
  await writeRound(repository, { round: undefined, version: cell?.version, format }, signal);
}

async function mendHotSet(
  repository: Repository,
  key: string,
  { rebuildHotSet, signal }: RepairOptions,
): Promise<void> {
  const name = parseSnapshotKey(key);
  const findings = new Findings();
  const stored = name && (await getRecord(repository, name, signal).catch(ignoreKinds('damaged')));
  if (stored) await rebuildHotSet?.(stored.record).catch(ignoreKinds('damaged'));
  await checkHotSet(repository, key, findings, signal);
  if (findings.size > 0) await repository.backend.delete([key], { signal });
}

/** Every ref carries a copy of its record. */
async function restoreRecord(repository: Repository, subject: Subject, signal?: AbortSignal): Promise<void> {
  for (const name of subject.names) {
    const { value } = await readCell(repository, refKey(name), signal);
    const bytes = value && decodeDocument(REF, value).record;
    if (!bytes || decodeDocument(RECORD, bytes).nonce !== subject.nonce) continue;
    await repository.backend.put(recordKey(subject), bytes, { signal });
    return repository.backend.put(committedKey(subject), Buffer.alloc(0), { signal });
  }
}

async function restoreSegment(
  repository: Repository,
  key: string,
  subjects: readonly Subject[],
  { local, signal }: RepairOptions,
): Promise<void> {
  for (const subject of subjects) {
    const record = await readSubject(repository, subject, new Findings(), signal);
    const segment = record && segmentsOf(record).find(({ id }) => segmentKey(id) === key);
    if (!segment) continue;
    const copy = local?.segment(segment.digest);
    if (copy && blake3Hex(copy) === segment.digest) await repository.backend.put(key, copy, { signal });
    return;
  }
}
