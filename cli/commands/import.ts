import type { Command } from 'commander';
import { formatReference, formatSize } from '../../core/index.js';
import { importSnapshot, type PartFiles } from '../../node/index.js';
import { addExamples, repeated } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { parseLabels } from '../pairs.js';

interface Options extends PartFiles {
  name: string;
  parent?: string;
  diff?: boolean;
  label?: string[];
}

export function define(command: Command): void {
  command
    .description('commit raw files that were made elsewhere')
    .requiredOption('--name <NAME[:TAG]>', 'the name to give the snapshot')
    .option('--disk-file <FILE>', "a raw disk; without it, the parent's")
    .option('--memory-file <FILE>', "the guest's memory")
    .option('--state-file <FILE>', "the VMM's device state")
    .option('--parent <REF>', 'the snapshot that the files descend from')
    .option('--diff', "the memory file is a Firecracker diff over the parent's")
    .option('--label <KEY=VALUE>', 'a label for the snapshot; may be repeated', repeated);
  addExamples(command, 'snapyard import --name app:v2 --parent app:v1 --disk-file disk.ext4');

  setNodeAction(command, async (node, invocation, options: Options) => {
    const imported = await importSnapshot(node, { ...invocation, ...options, labels: parseLabels(options.label) });
    const { id, addedBytes } = imported;
    invocation.print(imported, `${formatReference(imported)} is ${id} (${formatSize(addedBytes)} added)`);
  });
}
