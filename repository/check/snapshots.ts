import { forEachConcurrent, mapped, type RefName } from '../../core/index.js';
import { type RecordName, recordName, type SnapshotRecord } from '../../formats/index.js';
import { committedKey, PREFIXES, parseRefKey, parseSandboxKey, parseSnapshotKey, recordKey } from '../keys.js';
import { readRef } from '../names/refs.js';
import { CLAIMS } from '../prune/claims.js';
import { segmentsOf } from '../prune/facts.js';
import { Marks } from '../prune/marks.js';
import { getRecord } from '../records.js';
import type { Repository } from '../repository.js';
import { readSandboxRecord } from '../sandbox-records.js';
import { folded } from '../spill/cursor.js';
import { CONCURRENT_READS } from '../spill/memo.js';
import type { Scan } from '../spill/scan.js';
import { missingObject } from '../verified-read.js';
import type { Findings } from './findings.js';

/** A snapshot that ought to be whole, and what points at it. */
export interface Subject extends RecordName {
  names: RefName[];
  sandboxes: string[];
}

export interface Inventory {
  subjects(): Iterable<Subject>;
  subjectCount: number;
  marks: Marks;
}

type MarkedSubject = Subject & { isCommitted: boolean };

function mergeSubjects(subject: MarkedSubject, { names, sandboxes, isCommitted }: MarkedSubject): MarkedSubject {
  subject.names.push(...names);
  subject.sandboxes.push(...sandboxes);
  subject.isCommitted ||= isCommitted;
  return subject;
}

/** Reads every ref, sandbox record, committed record and segment, and the tables of the packs with deltas. */
export async function checkSnapshots(scan: Scan, findings: Findings): Promise<Inventory> {
  const { repository, signal } = scan;
  const mentions = scan.rows<MarkedSubject>();
  const mention = (name: RecordName, known: Partial<MarkedSubject>): void =>
    mentions.add(recordKey(name), { ...recordName(name), names: [], sandboxes: [], isCommitted: false, ...known });
  const forEachUnder = (kind: 'refs' | 'sandboxes', work: (key: string) => Promise<void>): Promise<void> => {
    const objects = scan.inPhase(`Checking ${kind}`, repository.backend.list(PREFIXES[kind], { signal }));
    return forEachConcurrent(objects, CONCURRENT_READS, ({ key }) => work(key));
  };

  await forEachUnder('refs', async (key) => {
    const name = parseRefKey(key);
    const ref = name && (await findings.attempt(key, () => readRef(repository, name, signal)));
    if (name && ref) mention(ref.record, { names: [name] });
  });
  await forEachUnder('sandboxes', async (key) => {
    const id = parseSandboxKey(key);
    if (id === undefined) return;
    const sandbox = await findings.attempt(key, () => readSandboxRecord(repository, id, signal));
    for (const pin of sandbox?.pins ?? []) mention(pin, { sandboxes: [id] });
  });
  for await (const [key] of scan.inPhase('Finding snapshots', await scan.list(PREFIXES.snapshots))) {
    const name = parseSnapshotKey(key);
    if (name?.kind === 'committed') mention(name, { isCommitted: true });
  }

  const subjects = (): Iterable<MarkedSubject> => mapped(folded(mentions, mergeSubjects), ([, subject]) => subject);
  const marks = new Marks(scan);
  let subjectCount = 0;
  await forEachConcurrent(scan.inPhase('Checking snapshots', subjects()), CONCURRENT_READS, async (subject) => {
    subjectCount++;
    const record = await readSubject(repository, subject, findings, signal);
    // The name is read again, because prune may have taken the committed mark since, but only if the name went first.
    if (!subject.isCommitted && !findings.has(recordKey(subject)) && (await recordInRefs(repository, subject, signal)))
      findings.add({ key: committedKey(subject), problem: 'it is missing, so the id finds nothing', isAbsence: false });
    if (record) marks.addSegments(segmentsOf(record), { flags: CLAIMS.root | CLAIMS.whole });
  });
  await marks.followSegments((key, read, pack) => findings.attempt(key, read, pack));
  return { subjects, subjectCount, marks };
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
