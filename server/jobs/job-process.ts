import { fork } from 'node:child_process';
import { once } from 'node:events';
import { abortable, entryPoint, errorToData, Gate, unavailable } from '../../core/index.js';
import { lowerPriority } from '../../runtime/index.js';
import { type Assignment, type Report, STOP_WAIT_MS } from './work.js';

/** About a third of a guest's share of a busy core. Much less, and a build's VM would not boot in time. */
const ADDED_NICENESS = 5;

/** Gives undefined if `running` has not settled some seconds after `signal` has aborted. */
export async function untilStopIsOverdue<T>(running: Promise<T>, signal: AbortSignal): Promise<T | undefined> {
  const settled = new Gate();
  const outcome = running.finally(() => settled.open());
  return abortable(outcome, signal).catch(async () => ((await settled.wait(STOP_WAIT_MS)) ? outcome : undefined));
}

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
    // A send fails only when the process has ended, which is reported below.
    child.send?.(assignment, () => {});
    const exit = await untilStopIsOverdue(closed, signal).finally(() => signal.removeEventListener('abort', stop));
    if (!exit) {
      // One that is stuck in the kernel outlasts even this, so it is not waited for.
      child.removeAllListeners('message').kill('SIGKILL');
      child.unref();
      child.channel?.unref();
    }
    const [status, killedBy] = exit ?? [null, 'SIGKILL'];
    cause = killedBy ?? `status ${status}`;
  } catch (error) {
    // The host has no process or descriptor to spare.
    if (!signal.aborted) return onReport({ failure: errorToData(error) });
    cause = error;
  }
  if (hasOutcome) return;
  const died = unavailable('job-died', `The job's process ended (${cause}).`, "See the server's log, and try again.");
  onReport({ failure: errorToData(died) });
}
