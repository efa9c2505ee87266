import type { Command } from 'commander';
import { exportSource } from '../../cache/index.js';
import { badInput, parseReference } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { exportFiles, partPaths, resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

interface Options {
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
  overlaybd?: string;
}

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

  setAction(command, async (invocation, ref: string, options: Options) => {
    const paths = partPaths(options);
    if (Object.keys(paths).length === 0 && options.overlaybd === undefined) {
      throw badInput(
        'bad-usage',
        'No part was asked for.',
        'Give --disk-file, --memory-file, --state-file or --overlaybd.',
      );
    }
    await using node = await openNode(invocation.settings);
    const { repository } = node;
    const record = await resolveSnapshot(repository, parseReference(ref), invocation.signal);
    let manifestDigest: string | undefined;
    if (options.overlaybd !== undefined) {
      const { exportOverlaybd } = await import('../../builder/index.js');
      manifestDigest = await exportOverlaybd(repository, record, options.overlaybd, invocation);
    }
    if (Object.keys(paths).length > 0) {
      const cache = await node.cache();
      await exportFiles(repository, record, paths, { ...invocation, frames: exportSource(cache) });
    }
    invocation.print({ id: record.id, files: paths, manifestDigest }, manifestDigest);
  });
}
