import { getEventListeners } from 'node:events';
import { expect, it } from 'vitest';
import { loadSettings } from '../../core/index.js';
import { runJobProcess } from '../../server/jobs/job-process.js';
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
