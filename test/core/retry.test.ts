import { expect, test } from 'vitest';
import { realWorld, retry } from '../../core/index.js';

test('doubles its pauses up to the limit, takes the pause that a failure asks for, and gives up when told', async () => {
  const pauses: number[] = [];
  const world = { ...realWorld, sleep: async (ms: number) => void pauses.push(ms), randomBytes: Buffer.alloc };
  const onFailure = (error: unknown, failures: number) => {
    if (failures === 6) throw error;
    return failures === 2 ? 999 : undefined;
  };
  const policy = { firstPauseMs: 10, maxPauseMs: 60, world, onFailure };
  await expect(retry((failures) => Promise.reject(failures), policy)).rejects.toBe(5);
  expect(pauses).toEqual([5, 999, 20, 30, 30]);
});

test('gives the reason of an abort, and not the failure that it caused', async () => {
  const leaving = new AbortController();
  const attempt = async () => {
    leaving.abort('left');
    throw new Error('The socket was closed.');
  };
  await expect(retry(attempt, { firstPauseMs: 0, signal: leaving.signal, onFailure: () => 0 })).rejects.toBe('left');
});
