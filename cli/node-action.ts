import { join } from 'node:path';
import type { Command } from 'commander';
import { log } from '../core/index.js';
import { type Node, openNode } from '../node/index.js';
import { type Invocation, setAction } from './action.js';

/** As `setAction`, for a command that works on the repository. */
export function setNodeAction<Arguments extends unknown[]>(
  command: Command,
  body: (node: Node, invocation: Invocation, ...args: Arguments) => Promise<void>,
): void {
  setAction(command, async (invocation, ...args: Arguments) => {
    await using node = await openNode(invocation.settings);
    await body(node, invocation, ...args);
  });
}

/** A mistyped or unmounted place looks empty. Only the default one is expected to be so at first. */
export async function warnIfMissing({ settings, repository }: Node, signal: AbortSignal): Promise<void> {
  if (settings.repo === join(settings.dataDir, 'repository') || (await repository.exists(signal))) return;
  log.warn(`There is no repository at ${repository.backend.location} yet.`);
}
