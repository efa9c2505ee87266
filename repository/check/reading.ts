import { randomFraction, type World } from '../../core/index.js';

/** Which objects a check reads in full: a random share from 0 to 1, or exactly these keys. */
export type Reading = number | ReadonlySet<string>;

export function isChosen(reading: Reading, key: string, world: World): boolean {
  return typeof reading === 'number' ? randomFraction(world) < reading : reading.has(key);
}

/** Ask it about each of `count` keys. It rounds a share up, so that even a small share of a small repository reads something. */
export function chooserAmong(reading: Reading, count: number, world: World): (key: string) => boolean {
  if (typeof reading !== 'number') return (key) => reading.has(key);
  let [wanted, left] = [Math.ceil(count * reading), count];
  return () => {
    const isTaken = wanted > 0 && randomFraction(world) * left-- < wanted;
    if (isTaken) wanted--;
    return isTaken;
  };
}
