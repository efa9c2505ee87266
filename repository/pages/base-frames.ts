import { crc32 } from 'node:zlib';
import { forEachConcurrent, isKind, present, type SnapyardError } from '../../core/index.js';
import {
  type BaseRef,
  claimedMask,
  hasSlots,
  malformed,
  type PackRef,
  type PackTable,
  type StoredBase,
} from '../../formats/index.js';
import { packKey } from '../keys.js';
import { damagedData } from '../verified-read.js';
import { groupIntoRequests } from './frame-groups.js';
import type { FetchedFrame, PackReader } from './pack-reader.js';

const CONCURRENT_REQUESTS = 8;

/** What keeps these pages from being a base, given the table of their pack. */
export function faultAsBase({ frames }: PackTable, { index, mask }: Omit<BaseRef, 'pack'>): string | undefined {
  const entry = frames[index];
  if (entry?.bases) return 'has a delta that is named as a base';
  return entry && !entry.isDamaged && hasSlots(entry.presentMask, mask) ? undefined : 'has lost pages that are a base';
}

/** The stored frames that some deltas need. They have passed only their CRC. */
export class BaseFrames {
  /** By id, each pack that could not give all that was asked of it. */
  readonly losses = new Map<string, { pack: PackRef; error: SnapyardError }>();
  readonly #frames = new Map<string, FetchedFrame & { presentMask: number }>();

  /** Damage is noted in `losses`, and does not keep the other bases from coming. */
  static async fetch(packs: PackReader, refs: readonly BaseRef[], signal?: AbortSignal): Promise<BaseFrames> {
    const bases = new BaseFrames();
    const byPack = new Map<string, BaseRef[]>();
    for (const ref of refs) if (!byPack.get(ref.pack.id)?.push(ref)) byPack.set(ref.pack.id, [ref]);
    await forEachConcurrent(byPack.values(), CONCURRENT_REQUESTS, (ofPack) => {
      const { pack } = present(ofPack[0]);
      return bases.#notingLoss(pack, () => bases.#fetchFrom(packs, pack, ofPack, signal));
    });
    return bases;
  }

  /** Undefined unless all of them came. */
  of(refs: readonly BaseRef[] | undefined): StoredBase[] | undefined {
    const found = refs?.flatMap(({ pack, index, mask }) => {
      const frame = this.#frames.get(`${pack.id}/${index}`);
      return frame && hasSlots(frame.presentMask, mask) ? [{ stored: frame.stored, digest: frame.digest, mask }] : [];
    });
    return found?.length === refs?.length ? found : undefined;
  }

  async #fetchFrom(packs: PackReader, pack: PackRef, refs: readonly BaseRef[], signal?: AbortSignal): Promise<void> {
    const known = await packs.table(pack);
    // Repair may have mended it since.
    const table = refs.some((ref) => faultAsBase(known, ref)) ? await packs.freshTable(pack, signal) : known;
    const indexes = new Set<number>();
    for (const ref of refs) {
      const fault = faultAsBase(table, ref);
      if (!fault) indexes.add(ref.index);
      else
        this.losses.set(pack.id, {
          pack,
          error: damagedData(packs.backend, packKey(pack.id), malformed('pack', fault)),
        });
    }
    const keep = (fetched: FetchedFrame[]): void => {
      const sound = fetched.filter(({ stored, checksum }) => crc32(stored) === checksum);
      for (const frame of sound)
        this.#frames.set(`${pack.id}/${frame.index}`, { ...frame, presentMask: claimedMask(frame.stored) });
      if (sound.length < fetched.length) throw malformed('frame', 'fails its checksum');
    };
    const requests = groupIntoRequests([...indexes].sort((a, b) => a - b));
    await forEachConcurrent(requests, CONCURRENT_REQUESTS, (request) =>
      this.#notingLoss(pack, () => packs.readStored(pack, request, keep, signal)),
    );
    // A table from before a compaction may promise more than a frame holds now.
    if (!this.losses.has(pack.id) && !this.of(refs)) {
      const error = damagedData(packs.backend, packKey(pack.id), malformed('frame', 'lacks a page that is a base'));
      this.losses.set(pack.id, { pack, error });
    }
  }

  async #notingLoss(pack: PackRef, read: () => Promise<void>): Promise<void> {
    try {
      await read();
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      this.losses.set(pack.id, { pack, error });
    }
  }
}
