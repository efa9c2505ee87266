import { fork } from 'node:child_process';
import { once } from 'node:events';
import { entryPoint, errorToData, unavailable } from '../../core/index.js';
import { lowerPriority } from '../../runtime/index.js';
import type { Assignment, Report } from './work.js';

/** About a third of a guest's share of a busy core. Much less, and a build's VM would not boot in time. */
const ADDED_NICENESS = 5;

/** Runs a job's process to its end, at a low priority. The last report is always a result or a failure. */
export async function runJobProcess(
  assignment: Assignment,
  signal: AbortSignal,
  onReport: (report: Report) => void,
): Promise<void> {
  let hasOutcome = false;
  let cause: unknown;
  try {
    signal.throwIfAborted();
    // In a group of its own, so that a Ctrl-C reaches it only through the daemon.
    const child = fork(entryPoint('job.process'), {
      execArgv: [],
      detached: true,
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    if (child.pid !== undefined) lowerPriority(child.pid, ADDED_NICENESS);
    const closed = once(child, 'close');
    const stop = (): void => void child.kill();
    signal.addEventListener('abort', stop);
    child.on('message', (report: Report) => {
      hasOutcome ||= 'result' in report || 'failure' in report;
      onReport(report);
    });
    child.send?.(assignment, () => {});
    const [status, killedBy] = await closed.finally(() => signal.removeEventListener('abort', stop));
    cause = killedBy ?? `status ${status}`;
  } catch (error) {
    cause = error;
  }
  if (hasOutcome) return;
  const died = unavailable('job-died', `The job's process ended (${cause}).`, "See the server's log, and try again.");
  onReport({ failure: errorToData(died) });
}
