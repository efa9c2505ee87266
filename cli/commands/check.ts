import type { Command } from 'commander';
import { badInput, damaged, formatSize } from '../../core/index.js';
import { checkRepository } from '../../node/index.js';
import { type CheckReport, PREFIXES } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { printable } from '../output.js';

interface Options {
  readData?: true | string;
  repair?: boolean;
  from?: string;
}

const MAX_LISTED = 10;

export function define(command: Command): void {
  command
    .description('verify the repository, and name what damage affects')
    .option('--read-data [PERCENT]', 'also verify every byte, or those of a random share of the packs, such as 10%')
    .option('--repair', "verify every byte, and mend what this node's cache or --from can supply")
    .option('--from <REPO>', 'a second repository to repair from');
  addExamples(command, 'snapyard check --read-data 10%', 'snapyard check --repair --from /mnt/backup');

  setNodeAction(command, async (node, invocation, { readData, repair: repairs, from }: Options) => {
    if (from !== undefined && !repairs) throw badInput('bad-usage', '--from is a source for repair.', 'Add --repair.');
    const readShare = parseShare(readData ?? repairs);
    const report = await checkRepository(node, { ...invocation, readShare, repairs, from });
    invocation.print(report, describe(report));
    if (report.objects.length === 0) return;
    throw damaged(
      'damaged-data',
      `Damaged objects: ${report.objects.length}. Snapshots affected: ${report.damaged.length}.`,
      repairs ? hintAfterRepair(report) : 'Run snapyard check --repair, with --from if you have a backup.',
    );
  });
}

/** A damaged ref's snapshot is sound, and a prune would take it once the name is gone. */
function hintAfterRepair({ objects }: CheckReport): string {
  return objects.some(({ key }) => key.startsWith(PREFIXES.refs))
    ? 'Remove each damaged name, then tag or copy it back before the next prune.'
    : 'Repair with --from a backup, or remove what is affected and prune.';
}

function parseShare(value: boolean | string | undefined): number {
  if (typeof value !== 'string') return value ? 1 : 0;
  const percent = /^\d+(\.\d+)?%?$/.test(value) ? Number.parseFloat(value) : Number.NaN;
  if (percent > 0 && percent <= 100) return percent / 100;
  throw badInput('bad-percentage', `${JSON.stringify(value)} is not a percentage.`, 'Write one up to 100%, like 10%.');
}

function describe(report: CheckReport & { repaired?: string[] }): string {
  const listed = (label: string, items: readonly string[]): string[] => {
    const more = items.length > MAX_LISTED ? ` and ${items.length - MAX_LISTED} more` : '';
    return items.length === 0 ? [] : [`  ${label}: ${items.slice(0, MAX_LISTED).join(', ')}${more}`];
  };
  const verdict = report.objects.length === 0 ? ' No damage found.' : '';
  const lines = [
    ...(report.repaired ?? []).map((key) => `Repaired ${key}`),
    ...report.objects.flatMap(({ key, problem, snapshots, names, sandboxes }) => [
      `Damaged ${key}: ${problem}`,
      ...listed('names', names),
      ...listed('snapshots', snapshots),
      ...listed('sandboxes', sandboxes),
    ]),
    `Checked snapshots: ${report.snapshots}, packs: ${report.packs}, data read: ${formatSize(report.readBytes)}.${verdict}`,
  ];
  return lines.map(printable).join('\n');
}
