import { type Command, Option } from 'commander';
import {
  badInput,
  damaged,
  formatReference,
  formatSize,
  log,
  parseReference,
  type Reference,
  type SnapyardError,
  shortened,
} from '../../core/index.js';
import { type CopyTarget, copy } from '../../node/index.js';
import type { CopiedSnapshot } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { printable } from '../output.js';

interface Options extends CopyTarget {
  all?: boolean;
  allTags?: boolean;
}

export function define(command: Command): void {
  command
    .description('copy snapshots to another repository, sending only what it lacks')
    .argument('[REF...]', 'a name, name:tag, or a snapshot id with all its names')
    .requiredOption('--to <REPO>', 'the target: a folder, or s3://bucket/prefix')
    .option('--all-tags', 'every tag of each name')
    .option('--all', 'every name')
    .option('--to-s3-endpoint <URL>', "the target's S3 endpoint, when it is not the source's")
    .option('--to-s3-region <REGION>', "the target's S3 region, when it is not the source's")
    .option('--to-s3-profile <PROFILE>', "the target's AWS profile, when it is not the source's")
    .addOption(
      new Option('--to-s3-addressing <STYLE>', "the target's --s3-addressing, likewise").choices(['path', 'virtual']),
    )
    .addOption(
      new Option('--to-s3-provider <KIND>', "the target's --s3-provider, likewise").choices(['generic', 'alibaba']),
    );
  addExamples(command, 'snapyard copy app:v2 --to s3://snapshots/fleet', 'snapyard copy --all --to /mnt/backup');

  setNodeAction(command, async (node, invocation, refs: string[], options: Options) => {
    if ((refs.length === 0) !== (options.all === true)) {
      throw badInput('bad-usage', 'Give either what to copy or --all.', 'See snapyard copy --help.');
    }
    const selection = { references: refs.map(parseReference), hasAllTags: options.allTags, isEverything: options.all };
    const leftOut: string[] = [];
    const onDamage = (left: Reference[], { message }: SnapyardError): void => {
      const subject = left.map(formatReference).join(', ');
      leftOut.push(subject);
      log.warn(printable(`${subject} was left out: ${message}`));
    };
    const copied = await copy(node, { ...selection, onDamage }, options, invocation);
    for (const { id, names } of copied) {
      if (names.length === 0) log.warn(`${id} has no name, so the next prune of the target may take it.`);
    }
    invocation.print(copied, copied.map(formatCopied).join('\n'));
    if (leftOut.length === 0) return;
    const message = `Damage kept ${leftOut.length} of ${leftOut.length + copied.length} from being copied: ${shortened(leftOut.join(', '))}.`;
    throw damaged('damaged-data', message, 'Run snapyard check --repair, and copy again.');
  });
}

function formatCopied({ id, names, isNew, addedBytes }: CopiedSnapshot): string {
  const subject = names.length > 0 ? `${names.map(formatReference).join(', ')} (${id})` : id;
  return isNew ? `Copied ${subject}, ${formatSize(addedBytes)} added` : `The target already holds ${subject}`;
}
