import { once } from 'node:events';
import type { Command } from 'commander';
import { formatSize, PAGE_BYTES } from '../../core/index.js';
import { mount } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

interface Options {
  record?: boolean;
  allowOther?: boolean;
}

export function define(command: Command): void {
  command
    .description("show a snapshot's parts as read-only files, until interrupted")
    .argument('<REF>', 'a name, name:tag or snapshot id, or docker://IMAGE for an overlaybd image')
    .argument('<DIR>', 'an empty folder')
    .option('--record', 'on exit, store what was read as the hot set')
    .option('--allow-other', 'let other users read the files');
  addExamples(command, 'snapyard mount app:v2 /mnt/app');

  setNodeAction(
    command,
    async (node, { signal, print, expectSignal }, ref: string, directory: string, options: Options) => {
      const request = { directory, recordsTouches: options.record, allowsOthers: options.allowOther };
      await using mounted = await mount(node, ref, request, signal);
      const { id, files } = mounted;
      print({ id, directory: mounted.directory, files }, `${mounted.directory}: ${files.join(', ')}`);

      expectSignal();
      if (!signal.aborted) await Promise.race([once(signal, 'abort'), mounted.unmounted()]);
      if (!options.record) return;
      const pages = await mounted.storeHotSet();
      const size = formatSize(pages * PAGE_BYTES);
      process.stderr.write(
        pages === 0 ? 'Nothing was read, so the hot set is as it was.\n' : `Stored a hot set of ${size}.\n`,
      );
    },
  );
}
