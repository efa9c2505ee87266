import { createHash } from 'node:crypto';

/** Choices that follow from a seed. Timing does not, so a seed repeats a run only roughly. */
export class Chance {
  #draws = 0;

  constructor(private readonly seed: string) {}

  below(bound: number): number {
    return (
      createHash('sha256')
        .update(`${this.seed}/${this.#draws++}`)
        .digest()
        .readUInt32LE() % bound
    );
  }

  pick<T>(items: readonly T[]): T | undefined {
    return items.length === 0 ? undefined : items[this.below(items.length)];
  }

  /** Shuffles the cards again whenever they run out, so that even a short run meets every one. */
  *deal<T>(cards: readonly T[]): Generator<T, never> {
    for (;;) {
      const left = [...cards];
      while (left.length > 0) yield* left.splice(this.below(left.length), 1);
    }
  }
}
