import type { Command } from 'commander';
import { parseReference } from '../../core/index.js';
import { detailsOf } from '../../formats/index.js';
import { openRepository, resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

export function define(command: Command): void {
  command.description('show a snapshot').argument('<REF>', 'a name, name:tag or snapshot id');
  addExamples(command, 'snapyard inspect app:v2');

  setAction(command, async ({ settings, signal, print }, ref: string) => {
    await using repository = await openRepository(settings);
    const record = await resolveSnapshot(repository, parseReference(ref), signal);
    const parts = Object.fromEntries(Object.entries(record.parts).map(([part, { size }]) => [part, { size }]));
    const createdAt = new Date(record.createdMs).toISOString();
    const description = { id: record.id, parent: record.parent, createdAt, ...detailsOf(record), parts };
    print(description, JSON.stringify(description, null, 2));
  });
}
