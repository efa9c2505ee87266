import { conflict, notFound, type SnapyardError, unavailable } from '../../core/index.js';

/**
 * Each state, and those that may follow it. A sandbox rests in `running`, `paused` or `lost`. It passes
 * through the others within one operation, and goes back where it was when that fails.
 */
const TRANSITIONS = {
  starting: ['running', 'gone'],
  running: ['capturing', 'pausing', 'paused', 'lost', 'gone'],
  capturing: ['running'],
  pausing: ['paused', 'running'],
  paused: ['resuming', 'gone'],
  resuming: ['running', 'paused'],
  lost: ['gone'],
  /** Removed, or in another node's hands. */
  gone: [],
} as const;

export type State = keyof typeof TRANSITIONS;

export function checkTransition(id: string, from: State, to: State): void {
  const allowed: readonly State[] = TRANSITIONS[from];
  if (!allowed.includes(to)) throw new Error(`Sandbox ${id} cannot go from ${from} to ${to}.`);
}

export function sandboxNotFound(id: string): SnapyardError {
  return notFound('sandbox-not-found', `There is no sandbox ${id}.`, 'List them with snapyard sandbox ls.');
}

export function sandboxPaused(id: string): SnapyardError {
  return conflict('sandbox-paused', `Sandbox ${id} is paused.`, `Resume it with snapyard sandbox resume ${id}.`);
}

export function sandboxLost(id: string, reason: string | undefined, checkpointId: string): SnapyardError {
  return conflict(
    'sandbox-lost',
    `Sandbox ${id} was lost. ${reason ?? ''}`.trim(),
    `Its last saved state is the snapshot ${checkpointId}. Create a sandbox from that, and then remove this one.`,
  );
}

export function sandboxElsewhere(id: string, owner: string | null): SnapyardError {
  return conflict(
    'sandbox-elsewhere',
    `Sandbox ${id} belongs to ${owner === null ? 'no node' : `the node ${owner}`}.`,
    owner === null ? 'Resume it first.' : 'Ask that node, or the gateway.',
  );
}

export function nodeDraining(): SnapyardError {
  return unavailable('node-draining', 'This node is shutting down.', 'Use another node.');
}
