import { setTimeout as delay } from 'node:timers/promises';
import type { NodeStorage } from '../../cache/index.js';
import { badInput, logFailure, type RefName, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { Committed } from '../../repository/index.js';
import type { Exit, Output } from '../agent/index.js';
import type { BootOptions } from './boot.js';
import { Host } from './host.js';
import { recordHotSet, runTrivialCommands, tryMachine } from './hot-set.js';
import type { Machine } from './machine.js';
import type { ServedSnapshot } from './served-snapshot.js';

const READY_INTERVAL_MS = 500;
const DEFAULT_READY_TIMEOUT_MS = 600_000;
/** A start command with no ready command gets this long to fail. */
const START_GRACE_MS = 2000;

export interface TemplateRequest extends BootOptions {
  names: readonly RefName[];
  labels?: Record<string, string>;
  steps?: string[];
  recipe?: string;
  /** The parent to record, when it is not the snapshot that was booted. */
  parentId?: string | null;
  /** A shell line that is left running in the template. */
  startCommand?: string;
  /** A shell line that is repeated until it succeeds. */
  readyCommand?: string;
  readyTimeoutMs?: number;
  onOutput?(output: Output): void;
}

/** Boots a disk and commits it with its memory. The names move only once a restore of it has worked. */
export async function commitBootedTemplate(
  storage: NodeStorage,
  request: TemplateRequest,
  work: WorkOptions = {},
): Promise<Pick<Committed, 'record' | 'addedBytes'>> {
  await using host = await Host.open(storage, { whenFull: 'end-machines' });
  await using machine = await host.boot({ isDiskOnly: true, ...request }, work);
  await machine.explainingDeath(async () => {
    await startService(machine, request, work);
    await runTrivialCommands(machine, work.signal);
    await machine.syncDisk({ signal: work.signal });
  });
  machine.agent.close();
  await using capture = await machine.capture({ isLast: true });
  await machine[Symbol.asyncDispose]();

  // This copy of the service is thrown away, so it must not be heard from.
  const restore = (snapshot: ServedSnapshot): Promise<void> =>
    tryMachine(host.restore(snapshot, { network: { internet: false }, hostname: 'template' }, work), work.signal);
  const beforePublish = (record: SnapshotRecord): Promise<void> => recordHotSet(host, record, restore, work);
  const { names, labels, steps, recipe, parentId } = request;
  const details = { origin: 'build', names, labels, steps, recipe, parentId };
  const record = await capture.commit({ ...details, inheritsHotSet: false, beforePublish }, work);
  return { record, addedBytes: capture.addedBytes };
}

async function startService(machine: Machine, request: TemplateRequest, work: WorkOptions): Promise<void> {
  const { startCommand, readyCommand, readyTimeoutMs = DEFAULT_READY_TIMEOUT_MS } = request;
  if (startCommand === undefined && readyCommand === undefined) return;
  const { signal } = work;
  work.onProgress?.({ phase: 'Waiting until the service is ready', done: 0 });
  const inShell = (line: string): string[] => [...(machine.image?.shell ?? ['/bin/sh', '-c']), line];
  const service = startCommand === undefined ? undefined : await machine.spawn({ argv: inShell(startCommand) }, signal);
  let exit: Exit | undefined;
  const watching = service?.wait(request.onOutput).then(
    (ended) => {
      exit = ended;
    },
    logFailure('The start command is no longer watched', 'debug'),
  );
  // One that exits with 0 may have left a daemon behind.
  const checkService = (): void => {
    if (!exit || exit.status === 0) return;
    throw badInput('start-command-failed', `The start command exited with ${exit.status}.`, 'See its output above.');
  };

  if (readyCommand === undefined) await Promise.race([watching, delay(START_GRACE_MS, undefined, { signal })]);
  let shown: string | undefined;
  for (const deadlineMs = Date.now() + readyTimeoutMs; readyCommand !== undefined; ) {
    checkService();
    const timeoutMs = Math.max(1, deadlineMs - Date.now());
    const { status, stdout, stderr } = await machine.run({ argv: inShell(readyCommand), timeoutMs }, signal);
    if (status === 0) break;
    const said = (stderr || stdout).trim().slice(-300);
    // It runs twice a second, so only a change is news.
    const report = `${`The ready command exits with ${status}, and is tried again. ${said}`.trim()}\n`;
    if (report !== shown) request.onOutput?.({ stream: 'stderr', data: Buffer.from(report) });
    shown = report;
    if (Date.now() + READY_INTERVAL_MS >= deadlineMs) {
      const message = `The ready command still exits with ${status} after ${readyTimeoutMs / 1000} s. ${said}`.trim();
      throw badInput(
        'not-ready',
        message,
        'Check that the service starts, and that the image has what the check needs.',
      );
    }
    await delay(READY_INTERVAL_MS, undefined, { signal });
  }
  checkService();
  service?.detach();
}
