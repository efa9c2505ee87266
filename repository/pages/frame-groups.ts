import { present } from '../../core/index.js';

/** Splits ascending frame indexes into requests. A short gap is read over, since that is cheaper than a request. */
export function groupIntoRequests(indexes: Iterable<number>, maxSpanFrames = 128, maxGapFrames = 8): number[][] {
  const requests: number[][] = [];
  for (const index of indexes) {
    const open = requests.at(-1);
    const fits = open && index - present(open[0]) < maxSpanFrames && index - present(open.at(-1)) <= maxGapFrames + 1;
    if (fits) open.push(index);
    else requests.push([index]);
  }
  return requests;
}
