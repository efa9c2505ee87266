import { collect, forEachConcurrent, type RefName } from '../../core/index.js';
import { type RecordName, recordName, type SnapshotRecord } from '../../formats/index.js';
import {
  committedKey,
  PREFIXES,
  parseRefKey,
  parseSandboxKey,
  parseSnapshotKey,
  recordKey,
  segmentKey,
} from '../keys.js';
import { readRef } from '../names/refs.js';
import { Marks, segmentsOf } from '../prune/marks.js';
import { CONCURRENT_READS } from '../prune/roots.js';
import { getRecord } from '../records.js';
import type { Repository } from '../repository.js';
import { readSandboxRecord } from '../sandbox-records.js';
import { missingObject } from '../verified-read.js';
import type { Findings } from './findings.js';

/** A snapshot that ought to be whole, and what points at it. */
export interface Subject extends RecordName {
  names: RefName[];
  sandboxes: string[];
}

export interface Inventory {
  subjects: Map<string, Subject>;
  marks: Marks;
  /** Of hot sets and sketches. */
  hintKeys: string[];
}

/** Reads every ref, sandbox record, committed record and segment. */
export async function checkSnapshots(
  repository: Repository,
  findings: Findings,
  signal?: AbortSignal,
): Promise<Inventory> {
  const { backend } = repository;
  const inventory: Inventory = { subjects: new Map(), marks: new Marks(repository, signal), hintKeys: [] };
  const subjectFor = (name: RecordName): Subject => {
    const subject = inventory.subjects.get(recordKey(name)) ?? { ...recordName(name), names: [], sandboxes: [] };
    inventory.subjects.set(recordKey(name), subject);
    return subject;
  };

  await forEachConcurrent(backend.list(PREFIXES.refs, { signal }), CONCURRENT_READS, async ({ key }) => {
    const name = parseRefKey(key);
    const ref = name && (await findings.attempt(key, () => readRef(repository, name, signal)));
    if (name && ref) subjectFor(ref.record).names.push(name);
  });
  await forEachConcurrent(backend.list(PREFIXES.sandboxes, { signal }), CONCURRENT_READS, async ({ key }) => {
    const id = parseSandboxKey(key);
    if (id === undefined) return;
    const sandbox = await findings.attempt(key, () => readSandboxRecord(repository, id, signal));
    for (const pin of sandbox?.pins ?? []) subjectFor(pin).sandboxes.push(id);
  });
  const withoutMark = new Set(inventory.subjects.values());
  for (const { key } of await collect(backend.list(PREFIXES.snapshots, { signal }))) {
    const name = parseSnapshotKey(key);
    if (name?.kind === 'committed') withoutMark.delete(subjectFor(name));
    if (name?.kind === 'hot' || name?.kind === 'sketch') inventory.hintKeys.push(key);
  }

  await forEachConcurrent(inventory.subjects.values(), CONCURRENT_READS, async (subject) => {
    const record = await readSubject(repository, subject, findings, signal);
    // The name is read again, because prune may have taken the committed mark since, but only if the name went first.
    if (
      withoutMark.has(subject) &&
      !findings.has(recordKey(subject)) &&
      (await recordInRefs(repository, subject, signal))
    ) {
      findings.add({ key: committedKey(subject), problem: 'it is missing, so the id finds nothing', isAbsence: false });
    }
    for (const segment of record ? segmentsOf(record) : []) {
      const key = segmentKey(segment.id);
      if (!findings.has(key)) await findings.attempt(key, () => inventory.marks.addSegment(segment));
    }
  });
  return inventory;
}

/** A subject's record, or else the copy in one of its refs. */
export async function readSubject(
  repository: Repository,
  subject: Subject,
  findings: Findings,
  signal?: AbortSignal,
): Promise<SnapshotRecord | undefined> {
  const stored = await findings.attempt(recordKey(subject), async () => {
    const found = await getRecord(repository, subject, signal);
    if (!found) throw missingObject(repository.backend, recordKey(subject));
    return found;
  });
  return stored?.record ?? recordInRefs(repository, subject, signal);
}

async function recordInRefs(
  repository: Repository,
  subject: Subject,
  signal?: AbortSignal,
): Promise<SnapshotRecord | undefined> {
  for (const name of subject.names) {
    const ref = await readRef(repository, name, signal);
    if (ref?.record.nonce === subject.nonce) return ref.record;
  }
  return undefined;
}
