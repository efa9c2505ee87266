import { forEachConcurrent, mapped, type RefName } from '../../core/index.js';
import { decodeDocument, OUTCOME, SANDBOX } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { readCell } from '../cells.js';
import { PERMIT_PREFIX, PREFIXES, parseLeaseKey, parseRefKey, parseSandboxKey, parseSnapshotKey } from '../keys.js';
import { BLANKS, isCachedStep } from '../names/pattern.js';
import { decodeRef } from '../names/refs.js';
import { folded } from '../spill/cursor.js';
import { CONCURRENT_READS } from '../spill/memo.js';
import type { Scan } from '../spill/scan.js';
import { getDocument } from '../verified-read.js';
import { CLAIMS, type Claim } from './claims.js';
import { type RefFacts, refFacts } from './facts.js';
import type { Marks } from './marks.js';

export type NamedFacts = RefName & RefFacts;

export interface RootOptions {
  /** Marks from the refs, where not all of them are roots. */
  markRefs?(refs: AsyncIterable<NamedFacts>): Promise<void>;
  /** Undefined for a permit that is cleared before a plan is carried out. */
  claimOfPermit?(permit: ListedObject): Claim | undefined;
}

const COMMIT_CLAIM: Claim = { flags: CLAIMS.root | CLAIMS.commit };

/** What a ref claims, but for whether prune keeps it. */
export function flagsOfRef(ref: RefName): number {
  return CLAIMS.whole | (ref.name === BLANKS ? CLAIMS.blank : isCachedStep(ref) ? CLAIMS.buildCache : CLAIMS.name);
}

/**
 * Marks from commits that have won, leases, refs and sandbox records, in that order: a root moves from
 * an outcome to one of the others, so reading outcomes first cannot miss it. What cannot be read throws.
 */
export async function markRoots(
  marks: Marks,
  { markRefs, claimOfPermit = () => COMMIT_CLAIM }: RootOptions = {},
): Promise<void> {
  const { scan } = marks;
  const { signal } = scan;
  const { backend, timing } = scan.repository;

  await forEachConcurrent(backend.list(PREFIXES.outcomes, { signal }), CONCURRENT_READS, async (object) => {
    const claim = object.key.startsWith(PERMIT_PREFIX) ? claimOfPermit(object) : COMMIT_CLAIM;
    if (!claim) return;
    const outcome = await getDocument(backend, object.key, OUTCOME, signal);
    for (const name of outcome?.kind === 'commit' ? outcome.records : []) marks.addRecord(name, claim);
  });

  // The time comes first, so that a stall here cannot make a renewed lease look expired.
  const oldestLeaseMs = (await backend.nowMs({ signal })) - timing.leaseExpiryMs;
  for await (const { key, modifiedMs } of backend.list(PREFIXES.leases, { signal })) {
    const name = parseLeaseKey(key);
    if (name && modifiedMs >= oldestLeaseMs) marks.addRecord(name, { flags: CLAIMS.root | CLAIMS.lease });
  }

  const refs = readCells(scan, 'refs', parseRefKey, (name, value) => ({
    ...name,
    ...refFacts(decodeRef(name, value)),
  }));
  if (markRefs) await markRefs(refs);
  else for await (const ref of refs) marks.addRecord(ref, { flags: CLAIMS.root | flagsOfRef(ref) }, ref);

  const sandboxes = readCells(scan, 'sandboxes', parseSandboxKey, (_, value) => decodeDocument(SANDBOX, value).pins);
  for await (const pins of sandboxes)
    for (const pin of pins) marks.addRecord(pin, { flags: CLAIMS.root | CLAIMS.sandbox });
}

/** The listing shows each cell's stamp at some moment after it began, and so stands in for a read of those that are remembered. */
async function* readCells<Name, Value>(
  scan: Scan,
  kind: 'refs' | 'sandboxes',
  parseKey: (key: string) => Name | undefined,
  decode: (name: Name, value: Buffer) => Value,
): AsyncGenerator<Value> {
  const listed = await scan.list(PREFIXES[kind]);
  const answers = scan.recall({
    kind,
    // A key that a listing gave twice must not count as two tags.
    questions: mapped(
      folded(listed, (first) => first),
      ([key, { stamp }]) => ({ key, stamp }),
    ),
    read: async ({ key }) => {
      const name = parseKey(key);
      if (name === undefined) return undefined;
      const { value, stamp } = await readCell(scan.repository, key, scan.signal);
      return { value: value && decode(name, value), stamp };
    },
  });
  for await (const [, value] of scan.inPhase(`Reading ${kind}`, answers, listed.count)) if (value) yield value;
}

/** Marks each stored record to which `claimOf` gives a claim. */
export async function markStoredRecords(
  marks: Marks,
  claimOf: (record: ListedObject) => Claim | undefined,
): Promise<void> {
  const listed = await marks.scan.list(PREFIXES.snapshots);
  for await (const [key, object] of marks.scan.inPhase('Marking', listed, listed.count)) {
    const claim = key.endsWith('.record') ? claimOf({ key, ...object }) : undefined;
    const name = claim && parseSnapshotKey(key);
    if (claim && name) marks.addRecord(name, claim);
  }
}
