import type { Command } from 'commander';
import { formatReference } from '../../core/index.js';
import { removeNames } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description('remove names; prune then reclaims the space')
    .argument('<REF...>', 'a name or name:tag, or a snapshot id to remove all of its names');
  addExamples(command, 'snapyard rm app:v1 app:v2');

  setNodeAction(command, async (node, { signal, print }, refs: string[]) => {
    const removed = await removeNames(node, refs, signal);
    print({ removed }, removed.map((name) => `Removed ${formatReference(name)}`).join('\n'));
  });
}
