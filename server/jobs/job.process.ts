// Does one job apart from the daemon, so that neither its work nor its crash touches the API.

import { StepError } from '../../builder/index.js';
import { configureLog, errorToData, type Progress } from '../../core/index.js';
import {
  addNames,
  build,
  checkRepository,
  measureRepository,
  openNode,
  pruneRepository,
  pull,
} from '../../node/index.js';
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
  switch (work.kind) {
    case 'build': {
      const { id } = await build(node, work.request, { ...options, onLog: (log) => void report({ log }) });
      if (work.moreNames.length > 0) await addNames(node, id, work.moreNames, options);
      return { id };
    }
    case 'pull':
      return await pull(node, work.ref, { ...work, ...options });
    case 'prune':
      return await pruneRepository(node, { ...work.policy, ...options });
    case 'check':
      return await checkRepository(node, { ...work, ...options });
    case 'usage':
      return await measureRepository(node, { ...work, ...options });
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
