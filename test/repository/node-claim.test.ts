import { existsSync, readdirSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { loadSettings, realWorld, unavailable } from '../../core/index.js';
import { DEFAULT_TIMING, NodeClaim, openBackend, Repository } from '../../repository/index.js';
import { scratchDir } from '../support/scratch.js';

const TAKEN = expect.objectContaining({ code: 'node-id-taken' });

/** A daemon's view of the repository. Its renewals are frequent, and what it sees expires only when it is told so. */
async function daemonIn(home: string) {
  const backend = await openBackend(loadSettings({}, { SNAPYARD_HOME: home }));
  const sleep = vi.fn((_ms: number, signal?: AbortSignal) => realWorld.sleep(10, signal));
  const repository = new Repository(backend, { ...realWorld, sleep }, DEFAULT_TIMING);
  await repository.create();
  const take = async (instance: string, id = 'a') => {
    const claim = await NodeClaim.take(repository, id, instance);
    onTestFinished(() => claim[Symbol.asyncDispose]());
    return claim;
  };
  return {
    backend,
    sleep,
    take,
    cutOff: () => vi.spyOn(backend, 'getCell').mockRejectedValue(unavailable('store-away', 'Away.', '')),
    skipAhead: () => vi.spyOn(backend, 'nowMs').mockResolvedValue(Date.now() + 3_600_000),
    /** Resolves once a whole round of its loop has begun and ended. */
    nextRound: async (seen = sleep.mock.calls.length) =>
      vi.waitFor(() => expect(sleep.mock.calls.length).toBeGreaterThan(seen + 1), 30_000),
  };
}

async function twoDaemons() {
  const home = scratchDir();
  return [await daemonIn(home), await daemonIn(home)] as const;
}

describe('the claim to a node id', () => {
  it('is refused while its holder lives, and free at once when that has stopped', async () => {
    const [first, second] = await twoDaemons();
    const claim = await first.take('first');
    await expect(second.take('second')).rejects.toEqual(TAKEN);
    await claim[Symbol.asyncDispose]();
    second.sleep.mockClear();
    await second.take('second');
    expect(second.sleep).not.toHaveBeenCalledWith(DEFAULT_TIMING.pollMs, undefined);
  });

  it('goes to one of two that start together, and leaves other ids alone', async () => {
    const [first, second] = await twoDaemons();
    const outcomes = await Promise.allSettled([first.take('first'), second.take('second'), second.take('third', 'b')]);
    expect(outcomes.filter(({ status }) => status === 'rejected')).toEqual([{ status: 'rejected', reason: TAKEN }]);
    expect(outcomes[2].status).toBe('fulfilled');
  });

  it('goes at once to a restart of the instance that was killed', async () => {
    const [killed, restarted] = await twoDaemons();
    await killed.take('same');
    killed.cutOff();
    await restarted.take('same');
    expect(restarted.sleep).not.toHaveBeenCalledWith(DEFAULT_TIMING.pollMs, undefined);
  });

  it('goes to another when it has expired, and its former holder then learns of that', async () => {
    const [first, second] = await twoDaemons();
    const claim = await first.take('first');
    const outage = first.cutOff();
    await first.nextRound();
    const taken = vi.fn();
    const taking = second.take('second').then(taken);
    await second.nextRound();
    expect(taken).not.toHaveBeenCalled();
    second.skipAhead();
    await taking;
    outage.mockRestore();
    expect(await claim.lost).toEqual(TAKEN);
    await claim[Symbol.asyncDispose]();
    await expect(first.take('third')).rejects.toEqual(TAKEN);
  });

  it('is written over when it is damaged', async () => {
    const [first, second] = await twoDaemons();
    await (await first.take('first'))[Symbol.asyncDispose]();
    const folder = join(first.backend.location, 'nodes');
    for (const name of readdirSync(folder, { recursive: true, encoding: 'utf8' })) {
      if (statSync(join(folder, name)).isFile() && name.includes('value.')) writeFileSync(join(folder, name), 'noise');
    }
    await first.take('first');
    await expect(second.take('second')).rejects.toEqual(TAKEN);
  });

  it('does not keep a daemon from starting where it cannot write, and is made once it can', async () => {
    const [first, second] = await twoDaemons();
    const full = vi.spyOn(first.backend, 'replaceCell').mockRejectedValue(unavailable('disk-full', 'Full.', ''));
    await first.take('first');
    full.mockRestore();
    await first.nextRound();
    await expect(second.take('second')).rejects.toEqual(TAKEN);
  });

  it('writes nothing to a shared folder that is not mounted', async () => {
    const [{ backend, take, cutOff, nextRound }] = await twoDaemons();
    await take('first');
    const outage = cutOff();
    await nextRound();
    renameSync(backend.location, `${backend.location}.away`);
    outage.mockRestore();
    await nextRound();
    expect(existsSync(backend.location)).toBe(false);
  });
});
