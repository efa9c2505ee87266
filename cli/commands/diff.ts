import type { Command } from 'commander';
import { formatSize } from '../../core/index.js';
import { diff } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command
    .description('show how much two snapshots differ in each part')
    .argument('<A>', 'a name, name:tag or snapshot id')
    .argument('<B>', 'another');
  addExamples(command, 'snapyard diff app:v1 app:v2');

  setNodeAction(command, async (node, invocation, refA: string, refB: string) => {
    const difference = await diff(node, refA, refB, invocation);
    const rows = Object.entries(difference.parts).map(([name, part]) => {
      const { sizeA, sizeB, differentBytes, changedBytes, addedBytes, removedBytes } = part;
      const sizes = [sizeA, sizeB, differentBytes, changedBytes, addedBytes, removedBytes];
      return [name, ...sizes.map((size) => (size === null ? '-' : formatSize(size)))];
    });
    const header = ['PART', 'SIZE IN A', 'SIZE IN B', 'DIFFERENT', 'CHANGED', 'ADDED', 'REMOVED'];
    invocation.print(difference, formatTable([header, ...rows]));
  });
}
