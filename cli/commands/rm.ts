import type { Command } from 'commander';
import { formatReference, parseReference } from '../../core/index.js';
import { openRepository, removeReferences } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

export function define(command: Command): void {
  command
    .description('remove names; prune then reclaims the space')
    .argument('<REF...>', 'a name or name:tag, or a snapshot id to remove all of its names');
  addExamples(command, 'snapyard rm app:v1 app:v2');

  setAction(command, async ({ settings, signal, print }, refs: string[]) => {
    const references = refs.map(parseReference);
    await using repository = await openRepository(settings);
    const removed = await removeReferences(repository, references, signal);
    print({ removed }, removed.map((name) => `Removed ${formatReference(name)}`).join('\n'));
  });
}
