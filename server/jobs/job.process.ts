// Does one job apart from the daemon, so that neither its work nor its crash touches the API.
import { configureLog } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { perform, workFailureOf } from './perform.js';
import { type Assignment, type Report, STOP_WAIT_MS, type WorkResult } from './work.js';

function report(message: Report): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}

async function performOnOwnNode({ settings, work }: Assignment, signal: AbortSignal): Promise<WorkResult> {
  configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
  await using node = await openNode(settings);
  return await perform(node, work, signal, report);
}

const stopping = new AbortController();
function stop(): void {
  stopping.abort();
  setTimeout(() => process.exit(1), STOP_WAIT_MS).unref();
}
process.on('SIGTERM', stop).on('disconnect', stop);
process.once('message', async (assignment: Assignment) => {
  try {
    await report({ result: await performOnOwnNode(assignment, stopping.signal) });
  } catch (error) {
    await report({ failure: workFailureOf(error) });
  }
  process.exit(0);
});
