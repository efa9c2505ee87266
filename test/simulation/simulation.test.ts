import { expect, test } from 'vitest';
import { loadSimulation } from './bundle.js';
import { HARD_CASES } from './cases.js';
import { SANDBOX_OMISSIONS } from './node/omissions.js';
import { PERMIT_RACES } from './node/permit-races.js';
import { RACES, type Script } from './node/races.js';
import { HANDSHAKE_OMISSIONS, type Omission } from './omissions.js';

const SEEDS = 200;
/** They reach cases that one seed in a hundred does, or fewer. many-seeds.ts names others, if a change has spoilt these. */
const RARE_SEEDS = [200, 213, 1566];
/** Where the search starts for omissions that few seeds show. A spoilt one only costs time. */
const FIRST_SEEDS: Record<string, number> = {
  'writer 2: check the bases of a delta that it reuses': 340,
  'writer 2: ask the round about a new base': 201,
  'reader: read the round': 379,
  'collector 4: mark again from leases': 475,
  'collector: fence a stalled writer': 95,
  'collector 5: stage a replacement and read the round again': 1912,
};
const MAX_SEEDS_TO_SEARCH = 5000;

const { simulate } = await loadSimulation();

/** An omission may break other promises too, so the search goes on until it has broken this one. */
async function findFailure(omission: Omission, wanted: RegExp, script?: Script, firstSeed = 0) {
  for (let seed = firstSeed; seed < MAX_SEEDS_TO_SEARCH; seed++) {
    const { failure } = await simulate(seed, omission, script);
    if (failure && wanted.test(failure)) return failure;
  }
  return undefined;
}

test(`keeps every promise for ${SEEDS} seeds, and reaches every hard case`, { timeout: 600_000 }, async () => {
  const unreached = new Set(Object.values(HARD_CASES));
  for (let at = 0; at < SEEDS || (unreached.size > 0 && at < MAX_SEEDS_TO_SEARCH); at++) {
    const seed = RARE_SEEDS[at] ?? at;
    const { failure, reached } = await simulate(seed);
    expect(failure, `seed ${seed}`).toBeUndefined();
    for (const event of reached) unreached.delete(event);
  }
  expect([...unreached]).toEqual([]);
});

test.each(Object.entries({ ...RACES, ...PERMIT_RACES }))('keeps every promise when %s', async (_, script) => {
  for (let seed = 0; seed < 6; seed++)
    expect((await simulate(seed, undefined, script)).failure, `seed ${seed}`).toBeUndefined();
});

test('replays a run from its seed, whatever ran before it', async () => {
  const fresh = await loadSimulation();
  for (const seed of [7, 8, 9, 10, 11]) {
    const { trace } = await fresh.simulate(seed);
    expect(trace.length).toBeGreaterThan(200);
    expect((await simulate(seed)).trace).toEqual(trace);
    expect((await simulate(seed + 1)).trace).not.toEqual(trace);
  }
});

test.each(Object.entries(HANDSHAKE_OMISSIONS))(
  'loses data without the step "%s"',
  { timeout: 600_000 },
  async (step, omission) => {
    const wanted = step.includes('base') ? /has lost a base/ : /./;
    const failure = await findFailure(omission, wanted, undefined, FIRST_SEEDS[step]);
    expect(failure).toMatch(/has lost|is missing|leased reader|have come back|lacks a/);
  },
);

test.each(Object.entries(SANDBOX_OMISSIONS))(
  'breaks a promise without the step "%s"',
  { timeout: 600_000 },
  async (_, [omission, broken, script]) => {
    expect(await findFailure(omission, broken, script)).toMatch(broken);
  },
);
