import { expect, it, vi } from 'vitest';
import { loadSettings } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { Jobs } from '../../server/jobs/jobs.js';
import { scratchDir } from '../support/scratch.js';

vi.mock('../../server/jobs/perform.js', () => {
  throw new Error('EMFILE: too many open files');
});

it("fails a single writer's job, and not its daemon, when the job's code cannot be loaded", async () => {
  await using node = await openNode(loadSettings({ singleWriter: true }, { SNAPYARD_HOME: scratchDir() }));
  await using jobs = new Jobs(node, () => {});
  const job = jobs.start({ kind: 'prune', policy: {} });
  await job.ended;
  expect(job.state).toBe('failed');
});
