import type { Command } from 'commander';
import { formatSize } from '../../core/index.js';
import { measureRepository } from '../../node/index.js';
import { adviseUpgrade, type Usage } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction, warnIfMissing } from '../node-action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command
    .description('show logical, stored, shared and reclaimable bytes, and what removing each name would free')
    .argument('[NAME]', 'only rows for this name, name:tag, or pattern with * and ?')
    .option('--by-name', 'one row for all the tags of a name');
  addExamples(command, 'snapyard du', "snapyard du --by-name 'team/*'");

  setNodeAction(command, async (node, invocation, pattern: string | undefined, options: { byName?: boolean }) => {
    const usage = await measureRepository(node, { ...invocation, pattern, isByName: options.byName });
    invocation.print(usage, formatUsage(usage));
    await warnIfMissing(node, invocation.signal);
  });
}

function formatUsage(usage: Usage): string {
  const rows = usage.names.map(({ name, tag, logicalBytes, freedBytes }) => [
    tag === null ? name : `${name}:${tag}`,
    formatSize(logicalBytes),
    formatSize(freedBytes),
  ]);
  const totals = formatTable([
    ['Snapshots', String(usage.snapshots)],
    ['Logical', formatSize(usage.logicalBytes)],
    ['Stored', formatSize(usage.storedBytes)],
    ['Shared', formatSize(usage.sharedBytes)],
    ['Reclaimable', formatSize(usage.reclaimableBytes)],
  ]);
  const advice = adviseUpgrade(usage.format);
  return [
    ...(rows.length > 0 ? [formatTable([['NAME', 'LOGICAL', 'REMOVING FREES'], ...rows])] : []),
    totals,
    ...(advice ? [`${advice.detail} ${advice.hint}`] : []),
  ].join('\n\n');
}
