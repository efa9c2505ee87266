import { ignoring, mapped, present } from '../../core/index.js';
import { FRAME_PAGES, type PackRef, type RecordName, slotsOf, workingSetName } from '../../formats/index.js';
import { committedKey, hotSetKey, PREFIXES, packKey, parseSnapshotKey, recordKey, segmentKey } from '../keys.js';
import { fetchSegment } from '../pages/maps.js';
import { getRecord } from '../records.js';
import { Cursor, folded } from '../spill/cursor.js';
import type { Question } from '../spill/memo.js';
import type { Row } from '../spill/row-blocks.js';
import type { Listed, Scan } from '../spill/scan.js';
import type { SortedRows } from '../spill/sorted-rows.js';
import { exists, missingObject } from '../verified-read.js';
import { CLAIMS, type Claim, hasAny, isKept, mergeClaimed, mergeClaims } from './claims.js';
import {
  addRange,
  framesOf,
  type PackUse,
  packUsesOf,
  type RecordFacts,
  recordFacts,
  type TableFacts,
  tableFacts,
} from './facts.js';

/** The stamp of a record, which never changes under its key. */
const STORED = 'stored';

export type ClaimedUse = PackUse & { claim: Claim };

export interface LivePack {
  key: string;
  ref: PackRef;
  /** Of all its pages together. */
  claim: Claim;
  /** The pages that prune keeps, as one mask for each frame. */
  masks: Uint16Array;
  /** Those that it would keep with no grace period. */
  rootMasks: Uint16Array;
}

/** Runs the read of a segment or a table. It gives undefined to go on without that object. */
export type Attempt = <T>(key: string, read: () => Promise<T>, pack?: PackRef) => Promise<T | undefined>;

/**
 * What a set of records needs: their segments, and each page of each pack. Each step reads the sorted claims of the one
 * before it, so add all records, then call `followRecords`, and then `followSegments`.
 */
export class Marks {
  readonly #records: SortedRows<{ claim: Claim; facts?: RecordFacts | undefined }>;
  readonly #segments: SortedRows<{ claim: Claim; id: string; digest: string }>;
  readonly packUses: SortedRows<ClaimedUse>;
  /** By key, the working sets and hot sets that records other than their own have use for. */
  readonly sharedSets: SortedRows<Claim>;

  /** A table is remembered only for a pack that `listPacks` gives. */
  constructor(
    readonly scan: Scan,
    private readonly listPacks = (): Promise<Iterable<Row<Listed>>> => scan.list(PREFIXES.packs),
  ) {
    this.#records = scan.rows();
    this.#segments = scan.rows();
    this.packUses = scan.rows();
    this.sharedSets = scan.rows();
  }

  /** Give `facts` where the record has been read already. */
  addRecord(name: RecordName, claim: Claim, facts?: RecordFacts): void {
    const needed = facts && { segments: facts.segments, workingSetIds: facts.workingSetIds };
    this.#records.add(recordKey(name), { claim, facts: needed });
  }

  addSegments(segments: RecordFacts['segments'], claim: Claim): void {
    for (const { id, digest } of segments) this.#segments.add(segmentKey(id), { claim, id, digest });
  }

  /** By the record's key. One that is claimed need not be stored. */
  records(): Generator<Row<{ claim: Claim; facts?: RecordFacts | undefined }>> {
    return folded(this.#records, (a, b) => mergeClaimed(a.facts ? a : b, a.facts ? b : a));
  }

  segments(): Generator<Row<{ claim: Claim; id: string; digest: string }>> {
    return folded(this.#segments, mergeClaimed);
  }

  *packs(): Generator<LivePack> {
    let live: LivePack | undefined;
    for (const [key, use] of this.packUses) {
      const { pack: ref, claim } = use;
      if (live && live.key !== key) yield live;
      if (live?.key === key) live.claim = mergeClaims(live.claim, claim);
      else
        live = { key, ref, claim, masks: new Uint16Array(ref.frameCount), rootMasks: new Uint16Array(ref.frameCount) };
      for (const [frame, mask] of isKept(claim) ? framesOf(use) : []) {
        live.masks[frame] = present(live.masks[frame]) | mask;
        if (hasAny(claim, CLAIMS.root)) live.rootMasks[frame] = present(live.rootMasks[frame]) | mask;
      }
    }
    if (live) yield live;
  }

  /** A record that is not stored is passed over, unless a sandbox pins it. */
  async followRecords(): Promise<void> {
    const { scan } = this;
    const { repository, signal } = scan;
    const answers = scan.recall({
      kind: 'records',
      questions: this.#followKnownRecords(new Cursor(await scan.list(PREFIXES.snapshots))),
      read: async (question) => {
        // One that was stored after the listing.
        if (question.stamp === undefined)
          question.isCommitted = await exists(repository.backend, committedKey(question.name), signal);
        const stored = await getRecord(repository, question.name, signal);
        return stored && { value: recordFacts(stored.record), stamp: STORED };
      },
    });
    for await (const [{ key, claim, isCommitted }, facts] of answers) {
      // Without its committed mark its commit may have lost, so that its maps may be gone.
      if (facts) this.#passOn(facts, isCommitted ? mergeClaims(claim, { flags: CLAIMS.whole }) : claim);
      else if (hasAny(claim, CLAIMS.sandbox)) throw missingObject(repository.backend, key);
    }
  }

  /**
   * Marks the pages of the segments, and then the bases of those that are deltas. Without `attempt`, what cannot be read
   * throws, since it hides what is in use.
   */
  async followSegments(attempt: Attempt = (_, read) => read()): Promise<void> {
    const { scan } = this;
    using deltaUses = scan.rows<ClaimedUse>();
    const answers = scan.recall({
      kind: 'maps',
      questions: mapped(this.segments(), ([key, segment]) => ({ key, stamp: segment.digest, ...segment })),
      read: async ({ key, id, digest, claim }) => {
        const segment = await attempt(key, () =>
          unlessLost(claim, fetchSegment(scan.repository, { id, digest }, scan.signal)),
        );
        return segment && { value: packUsesOf(segment.runs), stamp: digest };
      },
    });
    for await (const [{ claim }, uses = []] of scan.inPhase('Reading maps', answers)) {
      for (const use of uses) {
        this.packUses.add(packKey(use.pack.id), { ...use, claim });
        if (use.pack.hasDeltas) deltaUses.add(packKey(use.pack.id), { ...use, claim });
      }
    }
    if (deltaUses.count > 0) await this.#followDeltas(deltaUses, attempt);
  }

  /** Each pack as the store lists it, with its table if that is remembered or `read` gives it. */
  async *withTables<Pack extends { key: string }>(
    packs: Iterable<Pack>,
    read: (pack: Pack, listed: Listed | undefined) => Promise<TableFacts | undefined>,
    isPartial = false,
  ): AsyncGenerator<{ pack: Pack; listed: Listed | undefined; table: TableFacts | undefined }> {
    const stored = new Cursor(await this.listPacks());
    const answers = this.scan.recall({
      kind: 'tables',
      isPartial,
      questions: mapped(packs, (pack) => questionAbout({ key: pack.key, pack }, stored.find(pack.key))),
      read: async ({ pack, listed, stamp }) => {
        const value = await read(pack, listed);
        // It may have been compacted since the listing.
        return value && { value, stamp: value.size === listed?.size ? stamp : undefined };
      },
    });
    for await (const [{ pack, listed }, table] of answers) yield { pack, listed, table };
  }

  async readTable(pack: PackRef): Promise<TableFacts> {
    return tableFacts(await this.scan.repository.packs.freshTable(pack, this.scan.signal));
  }

  /** Passes on the claims of the records that have their facts, and asks for the others. */
  async *#followKnownRecords(
    stored: Cursor<Listed>,
  ): AsyncGenerator<Question & { name: RecordName; claim: Claim; isCommitted: boolean }> {
    for await (const [key, { claim, facts }] of this.scan.inPhase('Reading records', this.records())) {
      if (facts) {
        this.#passOn(facts, claim);
        continue;
      }
      const name = present(parseSnapshotKey(key));
      const isCommitted = stored.find(committedKey(name)) !== undefined;
      yield { key, stamp: stored.find(key) && STORED, name, claim, isCommitted };
    }
  }

  #passOn({ segments, workingSetIds }: RecordFacts, claim: Claim): void {
    this.addSegments(segments, claim);
    const { root, grace } = CLAIMS;
    const kept = { flags: claim.flags & (root | grace), youngMs: claim.youngMs };
    for (const id of workingSetIds) this.sharedSets.add(hotSetKey(workingSetName(id)), kept);
  }

  /** A delta's bases never change, but to none. So a remembered table can only keep too much. */
  async #followDeltas(deltaUses: SortedRows<ClaimedUse>, attempt: Attempt): Promise<void> {
    const packs = mapped(folded(deltaUses, mergeClaimed), ([key, { pack, claim }]) => ({ key, ref: pack, claim }));
    const tables = this.withTables(
      packs,
      ({ key, ref, claim }) => attempt(key, () => unlessLost(claim, this.readTable(ref)), ref),
      true,
    );
    const uses = new Cursor(deltaUses);
    for await (const { pack, table } of this.scan.inPhase('Reading deltas', tables))
      for (const use of table ? baseUses(table, uses.take(pack.key)) : []) this.packUses.add(packKey(use.pack.id), use);
  }
}

/** For an object that is only ever replaced by one of another size, or at another time. */
export function questionAbout<T extends { key: string }>(
  subject: T,
  listed: Listed | undefined,
): T & Question & { listed: Listed | undefined } {
  return { ...subject, listed, stamp: listed && `${listed.size} ${listed.modifiedMs} ${listed.stamp ?? ''}` };
}

function unlessLost<T>(claim: Claim, reading: Promise<T>): Promise<T | undefined> {
  return hasAny(claim, CLAIMS.whole) ? reading : ignoring(['missing-object'], reading);
}

/** A base has the claims of the frames that need it. */
function baseUses({ basePacks, bases }: TableFacts, uses: Iterable<ClaimedUse>): Iterable<ClaimedUse> {
  const claims = new Map<number, Claim>();
  for (const use of uses)
    for (const [frame] of framesOf(use)) claims.set(frame, mergeClaims(claims.get(frame) ?? use.claim, use.claim));
  const grouped = new Map<string, ClaimedUse>();
  for (const [frame, basePack, baseFrame, mask] of bases) {
    const claim = claims.get(frame);
    if (!claim) continue;
    const group = JSON.stringify([basePack, claim]);
    const use = grouped.get(group) ?? { pack: present(basePacks[basePack]), ranges: [], claim };
    grouped.set(group, use);
    for (const slot of slotsOf(mask)) addRange(use, baseFrame * FRAME_PAGES + slot, 1);
  }
  return grouped.values();
}
