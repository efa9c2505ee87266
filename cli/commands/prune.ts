import type { Command } from 'commander';
import { formatReference, formatSize, parseDuration, parseInteger, parseSize } from '../../core/index.js';
import { pruneRepository } from '../../node/index.js';
import type { PruneReport } from '../../repository/index.js';
import { addExamples, repeated } from '../action.js';
import { setNodeAction, warnIfMissing } from '../node-action.js';

interface Options {
  dryRun?: boolean;
  grace?: number;
  keepLast?: number;
  olderThan?: number;
  match?: string;
  label?: string[];
  buildCacheAge?: number;
  maxDuration?: number;
  maxBytes?: number;
}

export function define(command: Command): void {
  command
    .description('reclaim space, while everything else goes on')
    .option('--dry-run', 'show the plan and change nothing')
    .option('--grace <DURATION>', 'the least age of what may be taken; 0s is safe too (default: 1h)', parseDuration)
    .option('--keep-last <N>', "keep each name's newest N tags and drop the rest", (text) => parseInteger(text, 1))
    .option('--older-than <DURATION>', 'drop tags older than this, but for those that --keep-last keeps', parseDuration)
    .option('--match <GLOB>', 'apply those two only to matching names, or name:tag')
    .option('--label <KEY[=VALUE]>', 'apply those two only to snapshots with this label; may be repeated', repeated)
    .option(
      '--build-cache-age <DURATION>',
      'drop cached build steps unused for this long (default: 7d, or the grace once their templates are gone)',
      parseDuration,
    )
    .option('--max-duration <DURATION>', 'start nothing new after this long; the next run carries on', parseDuration)
    .option('--max-bytes <SIZE>', 'delete and rewrite at most this much; the next run carries on', parseSize);
  addExamples(command, "snapyard prune --keep-last 3 --match 'ci/*' --dry-run", 'snapyard prune --max-duration 30m');

  setNodeAction(command, async (node, invocation, options: Options) => {
    const ages = { graceMs: options.grace, olderThanMs: options.olderThan, buildCacheMs: options.buildCacheAge };
    const { label: labels, maxDuration: maxDurationMs } = options;
    const report = await pruneRepository(node, { ...invocation, ...options, ...ages, labels, maxDurationMs });
    invocation.print(report, describe(report));
    await warnIfMissing(node, invocation.signal);
  });
}

function describe(report: PruneReport): string {
  const [drop, reclaim] = report.dryRun ? ['Would drop', 'Would reclaim'] : ['Dropped', 'Reclaimed'];
  const { snapshots, packs, compactedPacks, abandonedUploads, youngSnapshots, youngBytes, youngUntil } = report;
  const counts = `snapshots: ${snapshots}, packs: ${packs}, compacted packs: ${compactedPacks}, abandoned uploads: ${abandonedUploads}`;
  return [
    ...report.droppedNames.map((name) => `${drop} ${formatReference(name)}`),
    ...(report.droppedSteps > 0 ? [`${drop} cached build steps: ${report.droppedSteps}`] : []),
    `${reclaim} ${formatSize(report.reclaimedBytes)} (${counts})`,
    ...(youngUntil === null
      ? []
      : [
          `The grace period keeps ${formatSize(youngBytes)} (snapshots: ${youngSnapshots}) until ${youngUntil}. Use --grace 0s to take it now.`,
        ]),
    ...(report.finished ? [] : ['The budget ended this run. Run prune again to carry on.']),
  ].join('\n');
}
