import { type BaseRef, MAX_BASE_PACKS, MAX_FRAME_BASES } from '../../formats/index.js';
import { joinBases } from './base-choice.js';

/** Hints that lead nowhere cost a read of each base. So after this many frames, they are tried only while some pay. */
const FREE_TRIES = 256;
const TRIES_PER_DELTA = 8;
const FRAMES_PER_TRY = 16;

/** Gathers the bases of the frame that is being filled, within the format's limits. */
export class FrameBases {
  #open: BaseRef[] = [];
  readonly #packIds = new Set<string>();
  readonly #counts = { frames: 0, tries: 0, deltas: 0 };

  /** Of the frames so far. */
  get deltaShare(): number {
    return this.#counts.deltas / Math.max(1, this.#counts.frames);
  }

  hasRoomFor(bases: readonly BaseRef[]): boolean {
    return (
      this.#open.length + bases.length <= MAX_FRAME_BASES ||
      joinBases(joinBases([], this.#open), bases).length <= MAX_FRAME_BASES
    );
  }

  add(bases: readonly BaseRef[]): void {
    for (const { pack } of bases) if (this.#packIds.size < MAX_BASE_PACKS) this.#packIds.add(pack.id);
    joinBases(
      this.#open,
      bases.filter(({ pack }) => this.#packIds.has(pack.id)),
    );
  }

  /** Gives what to try a delta against. */
  endFrame(): BaseRef[] | undefined {
    const [bases, counts] = [this.#open, this.#counts];
    this.#open = [];
    counts.frames++;
    const maxTries = FREE_TRIES + counts.deltas * TRIES_PER_DELTA + counts.frames / FRAMES_PER_TRY;
    if (bases.length === 0 || counts.tries >= maxTries) return undefined;
    counts.tries++;
    return bases;
  }

  endPack(): void {
    this.#packIds.clear();
  }

  countDelta(): void {
    this.#counts.deltas++;
  }
}
