import { forEachConcurrent, formatReference, ignoreKinds, RecentCache } from '../../core/index.js';
import { type BaseRef, framePieces, type PackRef, type PackTable, type SegmentRef } from '../../formats/index.js';
import { packKey, parseRefKey, parseSandboxKey, recordKey, segmentKey } from '../keys.js';
import { fetchSegment } from '../pages/maps.js';
import { segmentsOf } from '../prune/facts.js';
import type { Repository } from '../repository.js';
import { readSandboxRecord } from '../sandbox-records.js';
import { CONCURRENT_READS } from '../spill/memo.js';
import type { Scan } from '../spill/scan.js';
import { exists } from '../verified-read.js';
import { Findings } from './findings.js';
import { readSubject, type Subject } from './snapshots.js';

const REMEMBERED_SEGMENTS = 20_000;

export interface DamagedObject {
  key: string;
  problem: string;
  /** The ids of the snapshots that it affects. */
  snapshots: string[];
  names: string[];
  sandboxes: string[];
}

export interface Impact {
  objects: DamagedObject[];
  subjects: Subject[];
  /** By the key of its record, each subject whose record is damaged. */
  damagedRecords: Map<string, Subject>;
  /** By id, the packs with deltas in use that have lost a base. */
  baseless: Map<string, PackRef>;
}

/** Works out whom each finding affects, and drops those that were only a prune at work. */
export async function findImpact(scan: Scan, subjects: Iterable<Subject>, findings: Findings): Promise<Impact> {
  const { repository, signal } = scan;
  const affected = new Map<string, Subject[]>([...findings.keys()].map((key) => [key, []]));
  const baseless: Impact['baseless'] = new Map();
  const damagedRecords: Impact['damagedRecords'] = new Map();
  const bySegment = new RecentCache<Promise<string[]>>({ max: REMEMBERED_SEGMENTS });
  const suspects = findings.size > 0 ? scan.inPhase('Finding what the damage affects', subjects) : [];
  await forEachConcurrent(suspects, CONCURRENT_READS, async (subject) => {
    const record = await readSubject(repository, subject, new Findings(), signal);
    const keys = new Set(findings.has(recordKey(subject)) ? [recordKey(subject)] : []);
    if (keys.size > 0) damagedRecords.set(recordKey(subject), subject);
    for (const segment of record ? segmentsOf(record) : []) {
      const losses = bySegment.get(segment.id) ?? lossesUnder(repository, segment, findings, baseless, signal);
      bySegment.set(segment.id, losses);
      for (const key of await losses) keys.add(key);
    }
    if (keys.size === 0 || !(await stillStands(repository, subject, signal))) return;
    for (const key of keys) affected.get(key)?.push(subject);
  });

  const objects = [...findings.values()]
    .filter(({ key, isAbsence }) => !isAbsence || affected.get(key)?.length)
    .map(({ key, problem }) => describe(key, problem, affected.get(key) ?? []));
  return {
    objects: objects.sort((a, b) => (a.key < b.key ? -1 : 1)),
    subjects: [...new Set([...affected.values()].flat())],
    damagedRecords,
    baseless,
  };
}

function describe(key: string, problem: string, subjects: readonly Subject[]): DamagedObject {
  const [ownName, ownSandbox] = [parseRefKey(key), parseSandboxKey(key)];
  return {
    key,
    problem,
    snapshots: distinct(subjects.map(({ id }) => id)),
    names: distinct((ownName ? [ownName] : subjects.flatMap(({ names }) => names)).map(formatReference)),
    sandboxes: distinct(ownSandbox ? [ownSandbox] : subjects.flatMap(({ sandboxes }) => sandboxes)),
  };
}

export function distinct(texts: readonly string[]): string[] {
  return [...new Set(texts)].sort();
}

/** The keys of the findings that cost this segment a page. */
async function lossesUnder(
  repository: Repository,
  ref: SegmentRef,
  findings: Findings,
  baseless: Impact['baseless'],
  signal?: AbortSignal,
): Promise<string[]> {
  const key = segmentKey(ref.id);
  if (findings.has(key)) return [key];
  const segment = await fetchSegment(repository, ref, signal).catch(ignoreKinds('damaged'));
  if (!segment?.packs.some(({ id, hasDeltas }) => hasDeltas || findings.has(packKey(id)))) return [];
  const tables = new Map<string, PackTable | undefined>();
  for (const pack of segment.packs)
    if (pack.hasDeltas) tables.set(pack.id, await repository.packs.table(pack).catch(ignoreKinds('damaged')));
  const keys = new Set<string>();
  const noteLoss = ({ pack, index, mask }: BaseRef): boolean => {
    const finding = findings.get(packKey(pack.id));
    if (!finding || (finding.lostMasks && ((finding.lostMasks.get(index) ?? 0) & mask) === 0)) return false;
    keys.add(finding.key);
    return true;
  };
  for (const { pack, frame, mask } of framePieces(segment.runs)) {
    noteLoss({ pack, index: frame, mask });
    for (const base of tables.get(pack.id)?.frames[frame]?.bases ?? []) if (noteLoss(base)) baseless.set(pack.id, pack);
  }
  return [...keys];
}

/** Prune deletes a record before its data, and only once nothing points at it. */
async function stillStands(repository: Repository, subject: Subject, signal?: AbortSignal): Promise<boolean> {
  if (await exists(repository.backend, recordKey(subject), signal)) return true;
  if (await readSubject(repository, subject, new Findings(), signal)) return true;
  for (const id of subject.sandboxes) {
    if ((await readSandboxRecord(repository, id, signal))?.pins.some(({ nonce }) => nonce === subject.nonce))
      return true;
  }
  return false;
}
