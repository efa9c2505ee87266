import { getEventListeners } from 'node:events';
import { readFileSync } from 'node:fs';
import { expect, it, onTestFinished, vi } from 'vitest';
import { loadSettings } from '../../core/index.js';
import { runJobProcess } from '../../server/jobs/job-process.js';
import { STOP_WAIT_MS } from '../../server/jobs/work.js';
import { childrenOf, isAlive } from '../runtime/test-template.js';
import { scratchDir } from '../support/scratch.js';

async function lastReport(signal: AbortSignal) {
  const settings = loadSettings({}, { SNAPYARD_HOME: scratchDir() });
  const reports = [];
  await runJobProcess({ settings, work: { kind: 'usage', pattern: undefined, isByName: false } }, signal, (report) =>
    reports.push(report),
  );
  return reports.at(-1);
}

it('leaves no listener on a signal that outlives the job', async () => {
  const { signal } = new AbortController();
  expect((await lastReport(signal)).failure?.code).not.toBe('job-died');
  expect(getEventListeners(signal, 'abort')).toEqual([]);
});

it('does no work for a signal that has aborted', async () => {
  expect(await lastReport(AbortSignal.abort())).toMatchObject({ failure: { code: 'job-died' } });
});

it.runIf(process.platform === 'linux')('kills a job that does not stop when it is told to', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const stopping = new AbortController();
  const earlier = childrenOf(process.pid);
  const report = lastReport(stopping.signal);
  const pid = childrenOf(process.pid).find((each) => !earlier.includes(each))!;
  process.kill(pid, 'SIGSTOP');
  onTestFinished(() => void (isAlive(pid) && process.kill(pid, 'SIGKILL')));
  // A signal that came before the stop would end it.
  await vi.waitUntil(() => /\) T/.test(readFileSync(`/proc/${pid}/stat`, 'utf8')), 30_000);
  stopping.abort();
  await vi.advanceTimersByTimeAsync(STOP_WAIT_MS);
  expect(await report).toMatchObject({ failure: { code: 'job-died', message: expect.stringContaining('SIGKILL') } });
  await vi.waitUntil(() => !isAlive(pid), 30_000);
});
