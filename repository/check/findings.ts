import { isKind } from '../../core/index.js';
import type { PackRef } from '../../formats/index.js';

export interface Finding {
  key: string;
  problem: string;
  /**
   * True for what is wrong only while a snapshot needs it: something absent, which a prune beside
   * the check may have taken, or a frame that repair has already set aside.
   */
  isAbsence: boolean;
  /** For a pack whose table can be read, the lost pages of each frame. Without it, all of the object is lost. */
  lostMasks?: Map<number, number>;
  pack?: PackRef;
}

/** The damage that one check has met, by key. */
export class Findings extends Map<string, Finding> {
  add(finding: Finding): void {
    this.set(finding.key, finding);
  }

  /** Runs a read, and notes it if the object turns out to be damaged. */
  async attempt<T>(key: string, read: () => Promise<T>, pack?: PackRef): Promise<T | undefined> {
    try {
      return await read();
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      const isAbsence = error.code === 'missing-object';
      const problem = isAbsence ? 'it is missing' : (error.cause instanceof Error ? error.cause : error).message;
      this.add({ key, problem, isAbsence, pack });
      return undefined;
    }
  }
}
