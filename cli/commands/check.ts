import type { Command } from 'commander';
import { repairFromCache } from '../../cache/index.js';
import { badInput, damaged, formatSize, repositoryLocation } from '../../core/index.js';
import { type Node, openNode } from '../../node/index.js';
import {
  type CheckReport,
  check,
  openRepository,
  PREFIXES,
  type RepairReport,
  repair,
} from '../../repository/index.js';
import { addExamples, type Invocation, setAction } from '../action.js';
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

  setAction(command, async (invocation, options: Options) => {
    if (options.from !== undefined && !options.repair) {
      throw badInput('bad-usage', '--from is a source for repair.', 'Add --repair.');
    }
    const readShare = parseShare(options.readData ?? options.repair);
    await using node = await openNode(invocation.settings);
    const { repository } = node;
    const report = options.repair
      ? await repairWithSources(node, readShare, options.from, invocation)
      : await check(repository, { ...invocation, readShare });
    invocation.print(report, describe(report));
    if (report.objects.length === 0) return;
    throw damaged(
      'damaged-data',
      `Damaged objects: ${report.objects.length}. Snapshots affected: ${report.damaged.length}.`,
      options.repair ? hintAfterRepair(report) : 'Run snapyard check --repair, with --from if you have a backup.',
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

async function repairWithSources(
  node: Node,
  readShare: number,
  from: string | undefined,
  invocation: Invocation,
): Promise<RepairReport> {
  const { settings, signal } = invocation;
  await using backup =
    from === undefined ? undefined : await openRepository({ ...settings, repo: repositoryLocation(from, '.') });
  if (backup && !(await backup.exists(signal))) {
    throw badInput('no-repository', `There is no repository at ${backup.backend.location}.`, 'Check --from.');
  }
  const cache = await node.cache();
  return await repair(node.repository, { ...invocation, ...repairFromCache(cache), readShare, backup });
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
