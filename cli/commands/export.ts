import type { Command } from 'commander';
import { exportSnapshot, type ImageOutputs, type PartFiles } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description("write a snapshot's parts as sparse files, or its disk as an image")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--disk-file <FILE>', 'where to write the disk')
    .option('--memory-file <FILE>', 'where to write the memory')
    .option('--state-file <FILE>', "where to write the VMM's device state")
    .option(
      '--oci <DEST>',
      'where to write the files as an ordinary image: oci:PATH:TAG, oci-archive:PATH, docker-archive:PATH or docker://IMAGE',
    )
    .option('--base <SOURCE>', "with --oci, keep this image's layers, and add one that holds the changes")
    .option('--overlaybd <DEST>', 'where to write the disk as an overlaybd image: a folder or docker://IMAGE');
  addExamples(
    command,
    'snapyard export app:v2 --disk-file disk.ext4',
    'snapyard export app:v2 --oci docker-archive:app.tar',
    'snapyard export app:v2 --oci docker://registry.example/app:v2 --base python:3.12',
    'snapyard export app:v2 --overlaybd docker://registry.example/app:v2',
  );

  setNodeAction(command, async (node, invocation, ref: string, options: PartFiles & ImageOutputs) => {
    const exported = await exportSnapshot(node, ref, { ...invocation, ...options });
    invocation.print(exported, [exported.manifestDigest, exported.digest].filter(Boolean).join('\n'));
  });
}
