import { once } from 'node:events';
import type { Command } from 'commander';
import { badInput, formatSize, isRegistryAddress, PAGE_BYTES, parseReference } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { type MountSource, mountSnapshot } from '../../runtime/index.js';
import { addExamples, setAction } from '../action.js';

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

  setAction(command, async ({ settings, signal, print }, ref: string, directory: string, options: Options) => {
    await using node = await openNode(settings);
    let source: MountSource;
    if (isRegistryAddress(ref)) {
      if (options.record) throw badInput('bad-usage', 'An image in a registry has no hot set.', 'Leave out --record.');
      source = await (await import('../../builder/index.js')).resolveForeignDisk(ref, settings, signal);
    } else {
      const reference = parseReference(ref);
      source = { reference, record: await resolveSnapshot(node.repository, reference, signal) };
    }
    const request = { directory, recordsTouches: options.record, allowsOthers: options.allowOther };
    await using mounted = await mountSnapshot(node, source, request);
    const { files } = mounted;
    const id = 'record' in source ? source.record.id : null;
    print({ id, directory: mounted.directory, files }, `${mounted.directory}: ${files.join(', ')}`);

    if (!signal.aborted) await Promise.race([once(signal, 'abort'), mounted.unmounted()]);
    if (!options.record) return;
    const pages = await mounted.storeHotSet();
    const size = formatSize(pages * PAGE_BYTES);
    process.stderr.write(
      pages === 0 ? 'Nothing was read, so the hot set is as it was.\n' : `Stored a hot set of ${size}.\n`,
    );
  });
}
