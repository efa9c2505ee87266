import type { Command } from 'commander';
import { formatReference, formatSize, parseDuration, parseInteger } from '../../core/index.js';
import { pruneRepository } from '../../node/index.js';
import type { PruneReport } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction, warnIfMissing } from '../node-action.js';

interface Options {
  dryRun?: boolean;
  grace?: number;
  keepLast?: number;
  olderThan?: number;
  match?: string;
  buildCacheAge?: number;
}

export function define(command: Command): void {
  command
    .description('reclaim space, while everything else goes on')
    .option('--dry-run', 'show the plan and change nothing')
    .option('--grace <DURATION>', 'the least age of what may be taken; 0s is safe too (default: 1h)', parseDuration)
    .option('--keep-last <N>', "keep each name's newest N tags and drop the rest", (text) => parseInteger(text, 1))
    .option('--older-than <DURATION>', 'drop tags older than this, but for those that --keep-last keeps', parseDuration)
    .option('--match <GLOB>', 'apply those two only to matching names, or name:tag')
    .option(
      '--build-cache-age <DURATION>',
      'drop cached build steps unused for this long (default: 7d, or the grace once their templates are gone)',
      parseDuration,
    );
  addExamples(command, "snapyard prune --keep-last 3 --match 'ci/*' --dry-run");

  setNodeAction(command, async (node, invocation, options: Options) => {
    const ages = { graceMs: options.grace, olderThanMs: options.olderThan, buildCacheMs: options.buildCacheAge };
    const report = await pruneRepository(node, { ...invocation, ...options, ...ages });
    invocation.print(report, describe(report));
    await warnIfMissing(node, invocation.signal);
  });
}

function describe(report: PruneReport): string {
  const [drop, reclaim] = report.dryRun ? ['Would drop', 'Would reclaim'] : ['Dropped', 'Reclaimed'];
  const { snapshots, packs, compactedPacks, abandonedUploads, youngSnapshots } = report;
  const counts = `snapshots: ${snapshots}, packs: ${packs}, compacted packs: ${compactedPacks}, abandoned uploads: ${abandonedUploads}`;
  return [
    ...report.droppedNames.map((name) => `${drop} ${formatReference(name)}`),
    ...(report.droppedSteps > 0 ? [`${drop} cached build steps: ${report.droppedSteps}`] : []),
    `${reclaim} ${formatSize(report.reclaimedBytes)} (${counts})`,
    ...(youngSnapshots > 0
      ? [`Unnamed snapshots too young to take: ${youngSnapshots}. Use --grace 0s to take them.`]
      : []),
  ].join('\n');
}
