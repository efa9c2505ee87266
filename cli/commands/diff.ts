import type { Command } from 'commander';
import { formatSize, parseReference } from '../../core/index.js';
import { diffSnapshots, openRepository, resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command
    .description('show how much two snapshots differ in each part')
    .argument('<A>', 'a name, name:tag or snapshot id')
    .argument('<B>', 'another');
  addExamples(command, 'snapyard diff app:v1 app:v2');

  setAction(command, async (invocation, refA: string, refB: string) => {
    const [referenceA, referenceB] = [parseReference(refA), parseReference(refB)];
    await using repository = await openRepository(invocation.settings);
    const a = await resolveSnapshot(repository, referenceA, invocation.signal);
    const b = await resolveSnapshot(repository, referenceB, invocation.signal);
    const difference = await diffSnapshots(repository, a, b, invocation);
    const rows = Object.entries(difference.parts).map(([name, part]) => {
      const sizes = [
        part.sizeA,
        part.sizeB,
        part.differentBytes,
        part.changedBytes,
        part.addedBytes,
        part.removedBytes,
      ];
      return [name, ...sizes.map((size) => (size === null ? '-' : formatSize(size)))];
    });
    const header = ['PART', 'SIZE IN A', 'SIZE IN B', 'DIFFERENT', 'CHANGED', 'ADDED', 'REMOVED'];
    invocation.print(difference, formatTable([header, ...rows]));
  });
}
