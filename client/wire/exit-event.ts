import type { Exit } from '../../runtime/index.js';

/** Signals 1 to 15, in the words of E2B's envd. */
const SIGNAL_WORDS = [
  'hangup',
  'interrupt',
  'quit',
  'illegal instruction',
  'trace/breakpoint trap',
  'aborted',
  'bus error',
  'floating point exception',
  'killed',
  'user defined signal 1',
  'segmentation fault',
  'user defined signal 2',
  'broken pipe',
  'alarm clock',
  'terminated',
];

export const OUT_OF_MEMORY = 'the guest ran out of memory';

export interface ExitEvent {
  exitCode: number;
  exited: boolean;
  status: string;
  error?: string;
}

export function toExitEvent({ status: code, signal, outOfMemory }: Exit): ExitEvent {
  const cause = outOfMemory ? ` (${OUT_OF_MEMORY})` : '';
  if (signal === undefined) {
    const status = `exit status ${code}`;
    return { exitCode: code, exited: true, status, error: code === 0 ? undefined : status + cause };
  }
  const status = `signal: ${SIGNAL_WORDS[signal - 1] ?? `signal ${signal}`}`;
  return { exitCode: -1, exited: false, status, error: status + cause };
}

/** The status that a shell would give. */
export function shellStatusOf({ exitCode, status }: Pick<ExitEvent, 'exitCode' | 'status'>): number {
  if (exitCode >= 0) return exitCode;
  const words = status.replace('signal: ', '');
  return 128 + (SIGNAL_WORDS.indexOf(words) + 1 || Number.parseInt(words.replace('signal ', ''), 10) || 0);
}
