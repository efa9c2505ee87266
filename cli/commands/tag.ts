import type { Command } from 'commander';
import { formatReference, parseRefName } from '../../core/index.js';
import { addNames } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description('give a snapshot another name')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .argument('<NAME[:TAG]>', 'the name to add or move')
    .option('--pin', 'keep the new name from every retention policy');
  addExamples(command, 'snapyard tag app:v2 app:stable');

  setNodeAction(command, async (node, { signal, print }, ref: string, newName: string, options: { pin?: boolean }) => {
    const name = parseRefName(newName);
    const id = await addNames(node, ref, [name], { pinned: options.pin, signal });
    print({ id, ...name }, `${formatReference(name)} is ${id}`);
  });
}
