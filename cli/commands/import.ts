import type { Command } from 'commander';
import { inheritHotSet } from '../../cache/index.js';
import { formatReference, formatSize, parseReference, parseRefName } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { type ImportRequest, importFiles, partPaths } from '../../repository/index.js';
import { addExamples, repeated, setAction } from '../action.js';
import { parseLabels } from '../labels.js';

interface Options {
  name: string;
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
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

  setAction(command, async (invocation, options: Options) => {
    const name = parseRefName(options.name);
    const request = {
      name,
      files: partPaths(options),
      parent: options.parent === undefined ? undefined : parseReference(options.parent),
      isMemoryDiff: options.diff,
      labels: parseLabels(options.label),
    };
    await using node = await openNode(invocation.settings);
    const { repository } = node;
    const cache = await node.cache();
    const beforePublish: ImportRequest['beforePublish'] = async (child, parent) => {
      if (parent) await inheritHotSet(cache, parent, child, invocation);
    };
    const { record, addedBytes } = await importFiles(repository, { ...request, beforePublish }, invocation);
    invocation.print(
      { id: record.id, ...name, addedBytes },
      `${formatReference(name)} is ${record.id} (${formatSize(addedBytes)} added)`,
    );
  });
}
