import type { Command } from 'commander';
import { badInput, parseReference } from '../../core/index.js';
import { exportFiles, openRepository, resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

interface Options {
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
}

export function define(command: Command): void {
  command
    .description("write a snapshot's parts as sparse files")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--disk-file <FILE>', 'where to write the disk')
    .option('--memory-file <FILE>', 'where to write the memory')
    .option('--state-file <FILE>', "where to write the VMM's device state");
  addExamples(command, 'snapyard export app:v2 --disk-file disk.ext4');

  setAction(command, async (invocation, ref: string, options: Options) => {
    const files = Object.entries({ disk: options.diskFile, memory: options.memoryFile, state: options.stateFile });
    const paths = Object.fromEntries(files.flatMap(([part, path]) => (path === undefined ? [] : [[part, path]])));
    if (Object.keys(paths).length === 0) {
      throw badInput('bad-usage', 'No part was asked for.', 'Give --disk-file, --memory-file or --state-file.');
    }
    await using repository = await openRepository(invocation.settings);
    const record = await resolveSnapshot(repository, parseReference(ref), invocation.signal);
    await exportFiles(repository, record, paths, invocation);
    invocation.print({ id: record.id, files: paths });
  });
}
