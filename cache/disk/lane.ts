import { mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode } from '../../core/index.js';

const CLAIM_ATTEMPTS = 1000;

/** Hot sets, maps and tables are written apart from other data, so that a scan cannot take them along. */
export const LANES = { plain: 0, hot: 1 } as const;
export type LaneName = keyof typeof LANES;
/** An extent's number gives its lane. */
export const LANE_COUNT = 2;

export interface Place {
  extent: number;
  offset: number;
}

/**
 * The end of a log that several processes append to. It is kept in the name of one empty file, and space is
 * claimed by renaming that file: only one contender wins, and one that dies or stalls holds nobody up.
 */
export class Lane {
  #end: Place | undefined;

  constructor(
    private readonly folder: string,
    private readonly extentBytes: number,
    private readonly firstUnusedExtent: () => number,
  ) {}

  claim(length: number): Place {
    return this.#advance(length, (end) => end.offset + length > this.extentBytes);
  }

  /** Makes every process leave the current extent. */
  startNewExtent(): void {
    this.#advance(0, () => true);
  }

  #advance(length: number, isFull: (end: Place) => boolean): Place {
    for (let attempt = 1; ; attempt++) {
      try {
        const end = this.#end ?? this.#findEnd() ?? this.#create();
        const place = isFull(end) ? { extent: end.extent + LANE_COUNT, offset: 0 } : end;
        const newEnd = { extent: place.extent, offset: place.offset + length };
        renameSync(join(this.folder, nameOf(end)), join(this.folder, nameOf(newEnd)));
        this.#end = newEnd;
        return place;
      } catch (error) {
        this.#end = undefined;
        const hasLostRace = ['ENOENT', 'ENOTEMPTY', 'EEXIST'].includes(errorCode(error) ?? '');
        if (!hasLostRace || attempt === CLAIM_ATTEMPTS) throw error;
      }
    }
  }

  #findEnd(): Place | undefined {
    let names: string[];
    try {
      names = readdirSync(this.folder);
    } catch (error) {
      if (errorCode(error) === 'ENOENT') return undefined;
      throw error;
    }
    for (const name of names) {
      const [, extent, offset] = /^(0|[1-9]\d{0,9})\.(0|[1-9]\d{0,9})$/.exec(name) ?? [];
      if (extent && offset) return { extent: Number(extent), offset: Number(offset) };
      rmSync(join(this.folder, name), { force: true, recursive: true });
    }
    return undefined;
  }

  /** A folder can be renamed only over one that is empty, so a lane never gets two ends. */
  #create(): Place {
    const end = { extent: this.firstUnusedExtent(), offset: 0 };
    const temporary = mkdtempSync(`${this.folder}.`);
    try {
      writeFileSync(join(temporary, nameOf(end)), '');
      renameSync(temporary, this.folder);
      return end;
    } finally {
      rmSync(temporary, { force: true, recursive: true });
    }
  }
}

function nameOf({ extent, offset }: Place): string {
  return `${extent}.${offset}`;
}
