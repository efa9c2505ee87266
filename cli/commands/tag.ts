import type { Command } from 'commander';
import { formatReference, parseReference, parseRefName } from '../../core/index.js';
import { openRepository, resolveSnapshot, setPinned, tagSnapshot, writableName } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

export function define(command: Command): void {
  command
    .description('give a snapshot another name')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .argument('<NAME[:TAG]>', 'the name to add or move')
    .option('--pin', 'keep the new name from every retention policy');
  addExamples(command, 'snapyard tag app:v2 app:stable');

  setAction(command, async ({ settings, signal, print }, ref: string, newName: string, options: { pin?: boolean }) => {
    const name = writableName(parseRefName(newName));
    await using repository = await openRepository(settings);
    const record = await resolveSnapshot(repository, parseReference(ref), signal);
    await tagSnapshot(repository, record, [name], signal);
    if (options.pin) await setPinned(repository, name, true, signal);
    print({ id: record.id, ...name }, `${formatReference(name)} is ${record.id}`);
  });
}
