import { randomFraction, type World } from '../../core/index.js';

/** Which objects a check reads in full: a random share from 0 to 1, or exactly these keys. */
export type Reading = number | ReadonlySet<string>;

export function isChosen(reading: Reading, key: string, world: World): boolean {
  return typeof reading === 'number' ? randomFraction(world) < reading : reading.has(key);
}

/** Rounds a share up, so that even a small share of a small repository reads something. */
export function chooseAmong(reading: Reading, keys: readonly string[], world: World): string[] {
  if (typeof reading !== 'number') return keys.filter((key) => reading.has(key));
  const shuffled = keys.map((key) => ({ key, rank: randomFraction(world) })).sort((a, b) => a.rank - b.rank);
  return shuffled.slice(0, Math.ceil(keys.length * reading)).map(({ key }) => key);
}
