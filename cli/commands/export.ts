import type { Command } from 'commander';
import { exportSnapshot, type PartFiles } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description("write a snapshot's parts as sparse files, or its disk as an overlaybd image")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--disk-file <FILE>', 'where to write the disk')
    .option('--memory-file <FILE>', 'where to write the memory')
    .option('--state-file <FILE>', "where to write the VMM's device state")
    .option('--overlaybd <DEST>', 'where to write the disk as an overlaybd image: a folder or docker://IMAGE');
  addExamples(
    command,
    'snapyard export app:v2 --disk-file disk.ext4',
    'snapyard export app:v2 --overlaybd docker://registry.example/app:v2',
  );

  setNodeAction(command, async (node, invocation, ref: string, options: PartFiles & { overlaybd?: string }) => {
    const exported = await exportSnapshot(node, ref, { ...invocation, ...options });
    invocation.print(exported, exported.manifestDigest);
  });
}
