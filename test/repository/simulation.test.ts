import { expect, test } from 'vitest';
import { HARD_CASES } from './simulation/cases.js';
import { OMISSIONS } from './simulation/omissions.js';
import { simulate } from './simulation/simulate.js';

const SEEDS = 200;
const MAX_SEEDS_TO_SEARCH = 5000;

test(`keeps every promise for ${SEEDS} seeds, and reaches every hard case`, { timeout: 600_000 }, async () => {
  const unreached = new Set(HARD_CASES);
  for (let seed = 0; seed < SEEDS || (unreached.size > 0 && seed < MAX_SEEDS_TO_SEARCH); seed++) {
    const { failure, reached } = await simulate(seed);
    expect(failure, `seed ${seed}`).toBeUndefined();
    for (const event of reached) unreached.delete(event);
  }
  expect([...unreached]).toEqual([]);
});

test('replays a run from its seed', async () => {
  const { trace } = await simulate(7);
  expect(trace.length).toBeGreaterThan(200);
  expect((await simulate(7)).trace).toEqual(trace);
  expect((await simulate(8)).trace).not.toEqual(trace);
});

test.each(Object.entries(OMISSIONS))('loses data without the step "%s"', { timeout: 600_000 }, async (_, tamper) => {
  let failure: string | undefined;
  for (let seed = 0; !failure && seed < MAX_SEEDS_TO_SEARCH; seed++) ({ failure } = await simulate(seed, tamper));
  expect(failure).toMatch(/has lost|is missing|leased reader|have come back|lacks a/);
});
