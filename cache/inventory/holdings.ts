import { setImmediate as nextTurn } from 'node:timers/promises';
import { isKind, type Settings } from '../../core/index.js';
import { decodeUnnamedPackTable, hasSlots, packDigest } from '../../formats/index.js';
import { DiskCache, type SurveyedItem } from '../disk/disk-cache.js';
import { ITEM_KINDS } from '../disk/items.js';

const SLOTS_PER_TURN = 4096;

export interface Holdings {
  /** For each pack whose table is here, whether each of its frames is here whole. */
  packs: Array<{ digest: string; isHeld: boolean[] }>;
  /** The first 16 digits of each one's `hotSetDigest`. */
  hotSets: string[];
}

/** It is cheap, and changes whenever the holdings may have. */
export function cacheChangeMark(settings: Settings): string {
  return new DiskCache(settings).changeMark();
}

/** What all processes have put in the cache. It reads the whole index, a little in each turn of the loop. */
export async function surveyHoldings(settings: Settings): Promise<Holdings> {
  using disk = new DiskCache(settings);
  const masks = new Map<number, number>();
  const tables: SurveyedItem[] = [];
  const holdings: Holdings = { packs: [], hotSets: [] };
  let count = 0;
  for (const item of disk.survey()) {
    const [first, second, , kind] = item.key;
    // 48 bits of the digest are enough for a hint, and fit in a number.
    const short = first * 2 ** 16 + (second >>> 16);
    if (kind === ITEM_KINDS.frame) masks.set(short, Math.max(item.mask, masks.get(short) ?? 0));
    if (kind === ITEM_KINDS.table) tables.push(item);
    if (kind === ITEM_KINDS['hot-set']) holdings.hotSets.push(hexOf(first) + hexOf(second));
    if (++count % SLOTS_PER_TURN === 0) await nextTurn();
  }
  for (const item of tables) {
    try {
      const { frames } = decodeUnnamedPackTable(item.read() ?? Buffer.alloc(0));
      const isHeld = frames.map(({ digest, presentMask }) => {
        return presentMask !== 0 && hasSlots(masks.get(Number.parseInt(digest.slice(0, 12), 16)) ?? 0, presentMask);
      });
      holdings.packs.push({ digest: packDigest(frames.map(({ digest }) => digest)), isHeld });
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
    }
    await nextTurn();
  }
  return holdings;
}

function hexOf(word: number): string {
  return word.toString(16).padStart(8, '0');
}
