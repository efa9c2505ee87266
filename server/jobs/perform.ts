import { StepError } from '../../builder/index.js';
import { collect, errorToData, formatSize, MiB, type Progress, present } from '../../core/index.js';
import {
  addNames,
  type BuildLog,
  build,
  buildList,
  checkRepository,
  measureRepository,
  type Node,
  pruneRepository,
  pull,
} from '../../node/index.js';
import type { Report, Work, WorkFailure, WorkResult } from './work.js';

const PROGRESS_INTERVAL_MS = 200;
const MAX_OUTPUT_BYTES = MiB;
/** Each line counts as more than its text, or a flood of empty ones would never end. */
const LINE_BYTES = 64;

type Reporter = (report: Report) => void;

function progressReporter(report: Reporter): (progress: Progress) => void {
  let last = { phase: '', atMs: 0 };
  return (progress) => {
    const now = { phase: progress.phase, atMs: performance.now() };
    if (now.phase === last.phase && now.atMs - last.atMs < PROGRESS_INTERVAL_MS) return;
    last = now;
    report({ progress });
  };
}

/** A guest writes most of a build's log, so its output is cut here, before the daemon has to read it. */
function logReporter(report: Reporter): (entry: BuildLog) => void {
  let outputBytes = 0;
  return ({ kind, text, step }) => {
    if (kind === 'output') {
      if (outputBytes > MAX_OUTPUT_BYTES) return;
      outputBytes += text.length + LINE_BYTES;
    }
    const isCut = kind === 'output' && outputBytes > MAX_OUTPUT_BYTES;
    const message = isCut ? `The output is over ${formatSize(MAX_OUTPUT_BYTES)}, so the rest is left out.` : text;
    report({ log: { level: isCut ? 'warn' : 'info', message, step } });
  };
}

export async function perform(node: Node, work: Work, signal: AbortSignal, report: Reporter): Promise<WorkResult> {
  const options = { signal, onProgress: progressReporter(report) };
  switch (work.kind) {
    case 'build': {
      const { id } = await build(node, work.request, { ...options, onLog: logReporter(report) });
      if (work.moreNames.length > 0) await addNames(node, id, work.moreNames, options);
      return { id };
    }
    case 'build-list':
      return { images: await collect(buildList(node, work.list, { ...work.request, isRegistryOnly: true }, options)) };
    case 'pull': {
      const snapshots = await pull(node, [work.refs].flat(), { ...work, ...options });
      return Array.isArray(work.refs) ? { snapshots } : present(snapshots[0]);
    }
    case 'prune':
      return pruneRepository(node, { ...work.policy, ...options });
    case 'check':
      return checkRepository(node, { ...work, ...options });
    case 'usage':
      return measureRepository(node, { ...work, ...options });
  }
}

export function workFailureOf(error: unknown): WorkFailure {
  return { ...errorToData(error), step: error instanceof StepError ? error.step : undefined };
}
