import type { Command } from 'commander';
import { NodeCache, routeWithHotSets } from '../../cache/index.js';
import {
  badInput,
  collect,
  formatReference,
  formatSize,
  log,
  parseReference,
  repositoryLocation,
  type Settings,
} from '../../core/index.js';
import { type CopiedSnapshot, copySnapshots, openRepository } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

interface Options {
  to: string;
  all?: boolean;
  allTags?: boolean;
  toS3Endpoint?: string;
  toS3Region?: string;
  toS3Profile?: string;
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
    .option('--to-s3-profile <PROFILE>', "the target's AWS profile, when it is not the source's");
  addExamples(command, 'snapyard copy app:v2 --to s3://snapshots/fleet', 'snapyard copy --all --to /mnt/backup');

  setAction(command, async (invocation, refs: string[], options: Options) => {
    const { settings } = invocation;
    if ((refs.length === 0) !== (options.all === true)) {
      throw badInput('bad-usage', 'Give either what to copy or --all.', 'See snapyard copy --help.');
    }
    const selection = { references: refs.map(parseReference), hasAllTags: options.allTags, isEverything: options.all };
    const settingsOfTarget = targetSettings(settings, options);
    await using source = await openRepository(settings);
    await using target = await openRepository(settingsOfTarget);
    if (source.backend.location === target.backend.location && !options.toS3Endpoint) {
      throw badInput(
        'same-repository',
        `${source.backend.location} is both source and target.`,
        'Check --to and --repo.',
      );
    }
    // Peers serve the source's nodes, so this cache has none.
    await using targetCache = new NodeCache(settings, target);
    const route = routeWithHotSets(source, targetCache, invocation.signal);
    const copied = await collect(copySnapshots(route, selection, invocation));
    for (const { id, names } of copied) {
      if (names.length === 0) log.warn(`${id} has no name, so the next prune of the target may take it.`);
    }
    invocation.print(copied, copied.map(formatCopied).join('\n'));
  });
}

function targetSettings(settings: Settings, { to, toS3Endpoint, toS3Region, toS3Profile }: Options): Settings {
  if (to === '') throw badInput('bad-repository', '--to is empty.', 'Give a folder or s3://bucket/prefix.');
  return {
    ...settings,
    repo: repositoryLocation(to, '.'),
    s3Endpoint: toS3Endpoint ?? settings.s3Endpoint,
    s3Region: toS3Region ?? settings.s3Region,
    s3Profile: toS3Profile ?? settings.s3Profile,
  };
}

function formatCopied({ id, names, isNew, addedBytes }: CopiedSnapshot): string {
  const subject = names.length > 0 ? `${names.map(formatReference).join(', ')} (${id})` : id;
  return isNew ? `Copied ${subject}, ${formatSize(addedBytes)} added` : `The target already holds ${subject}`;
}
