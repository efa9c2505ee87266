import type { Command } from 'commander';
import { formatSize, parseInteger } from '../../core/index.js';
import { streamRepositoryUsage } from '../../node/index.js';
import { adviseUpgrade, type NameUsage, type Owner, type UsageTotals } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction, warnIfMissing } from '../node-action.js';
import { formatTable } from '../output.js';
import { printRows } from '../print-rows.js';

interface Options {
  byName?: boolean;
  limit?: number;
}

const OWNER_TITLES: Record<Owner, string> = {
  names: 'Named snapshots',
  blanks: 'Blanks',
  buildCache: 'Build cache',
  sandboxes: 'Sandboxes',
  leases: 'Leases',
  commits: 'Commits under way',
  workingSets: 'Working sets',
  sketches: 'Sketches',
  index: 'Index',
  bookkeeping: 'Bookkeeping',
  unused: 'Unused',
  foreign: 'Files of others',
};

export function define(command: Command): void {
  command
    .description('show what holds the stored bytes, and what removing each name would free')
    .argument('[NAME]', 'only rows for this name, name:tag, or pattern with * and ?')
    .option('--by-name', 'one row for all the tags of a name')
    .option('--limit <N>', 'only the names that free the most', (text) => parseInteger(text, 1));
  addExamples(command, 'snapyard du', "snapyard du --by-name 'team/*'");

  setNodeAction(command, async (node, invocation, pattern: string | undefined, { byName, limit }: Options) => {
    await streamRepositoryUsage(node, { ...invocation, pattern, isByName: byName, limit }, async (totals, names) => {
      invocation.endProgress();
      await (invocation.isJson ? printJson(totals, names) : printTables(totals, names));
    });
    await warnIfMissing(node, invocation.signal);
  });
}

async function printJson(totals: UsageTotals, names: Iterable<NameUsage>): Promise<void> {
  process.stdout.write(`${JSON.stringify(totals, null, 2).slice(0, -'\n}'.length)},\n  "names": `);
  await printRows(names, 'json');
  process.stdout.write('}\n');
}

async function printTables(usage: UsageTotals, names: Iterable<NameUsage>): Promise<void> {
  await printRows(names, {
    header: ['NAME', 'LOGICAL', 'REMOVING FREES'],
    cellsOf: ({ name, tag, logicalBytes, freedBytes }) => [
      tag === null ? name : `${name}:${tag}`,
      formatSize(logicalBytes),
      formatSize(freedBytes),
    ],
  });
  const owners = usage.owners.flatMap(({ owner, storedBytes }) =>
    storedBytes > 0 ? [[OWNER_TITLES[owner], formatSize(storedBytes)]] : [],
  );
  const totals = formatTable([
    ['Snapshots', String(usage.snapshots)],
    ['Logical', formatSize(usage.logicalBytes)],
    ['Stored', formatSize(usage.storedBytes)],
    ['Shared', formatSize(usage.sharedBytes)],
    ['Reclaimable', formatSize(usage.reclaimableBytes)],
  ]);
  const advice = adviseUpgrade(usage.format);
  const sections = [
    ...(owners.length > 0 ? [formatTable([['HELD BY', 'STORED'], ...owners])] : []),
    totals,
    ...(advice ? [`${advice.detail} ${advice.hint}`] : []),
  ];
  process.stdout.write(`\n${sections.join('\n\n')}\n`);
}
