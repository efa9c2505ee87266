// Does one job apart from the daemon, so that neither its work nor its crash touches the API.

import { buildTemplate, StepError } from '../../builder/index.js';
import { pullSnapshot } from '../../cache/index.js';
import { configureLog, errorToData, formatReference, type Progress } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { check, measureUsage, prune, resolveSnapshot, tagSnapshot } from '../../repository/index.js';
import type { Assignment, Report, WorkResult } from './work.js';

const PROGRESS_INTERVAL_MS = 200;
/** How long it may take to clean up when it is told to stop, or when the daemon has died. */
const STOP_WAIT_MS = 10_000;

function report(message: Report): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}

function progressReporter(): (progress: Progress) => void {
  let last = { phase: '', atMs: 0 };
  return (progress) => {
    const now = { phase: progress.phase, atMs: performance.now() };
    if (now.phase === last.phase && now.atMs - last.atMs < PROGRESS_INTERVAL_MS) return;
    last = now;
    void report({ progress });
  };
}

async function perform({ settings, work }: Assignment, signal: AbortSignal): Promise<WorkResult> {
  configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
  const options = { signal, onProgress: progressReporter() };
  await using node = await openNode(settings);
  const { repository } = node;
  switch (work.kind) {
    case 'build': {
      const record = await buildTemplate(node, work.request, {
        ...options,
        onLog: (log) => void report({ log }),
      });
      if (work.moreNames.length > 0) await tagSnapshot(repository, record, work.moreNames, signal);
      return { id: record.id };
    }
    case 'pull': {
      const { reference, isHotOnly } = work;
      const cache = await node.cache();
      const record = await resolveSnapshot(repository, reference, signal);
      const name = 'id' in reference ? undefined : formatReference(reference);
      return { id: record.id, ...(await pullSnapshot(cache, record, { ...options, isHotOnly, name })) };
    }
    case 'prune':
      return await prune(repository, { ...work.policy, ...options });
    case 'check':
      return await check(repository, { ...work, ...options });
    case 'usage':
      return await measureUsage(repository, { ...work, ...options });
  }
}

const stopping = new AbortController();
function stop(): void {
  stopping.abort();
  setTimeout(() => process.exit(1), STOP_WAIT_MS).unref();
}
process.on('SIGTERM', stop).on('disconnect', stop);
process.once('message', async (assignment: Assignment) => {
  try {
    await report({ result: await perform(assignment, stopping.signal) });
  } catch (error) {
    await report({ failure: { ...errorToData(error), step: error instanceof StepError ? error.step : undefined } });
  }
  process.exit(0);
});
