import type { Command } from 'commander';
import { collect, formatReference, parseRefName } from '../../core/index.js';
import { listRefs, openRepository } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command.description('list names').argument('[NAME]', "only this name's tags");
  addExamples(command, 'snapyard ls app');

  setAction(command, async ({ settings, signal, print }, name: string | undefined) => {
    await using repository = await openRepository(settings);
    const refs = await collect(listRefs(repository, { name: name && parseRefName(name).name }, signal));
    const rows = refs
      .sort((a, b) => (formatReference(a) < formatReference(b) ? -1 : 1))
      .map(({ name, tag, record }) => ({
        id: record.id,
        name,
        tag,
        createdAt: new Date(record.createdMs).toISOString(),
      }));
    print(
      rows,
      formatTable([['NAME', 'TAG', 'ID', 'CREATED'], ...rows.map((row) => [row.name, row.tag, row.id, row.createdAt])]),
    );
  });
}
