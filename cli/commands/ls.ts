import type { Command } from 'commander';
import {
  formatReference,
  formatSize,
  parseDuration,
  parseInteger,
  parseRefName,
  type RefName,
  type SnapyardError,
} from '../../core/index.js';
import { listNames, listTree } from '../../node/index.js';
import type { TreeNode } from '../../repository/index.js';
import { addExamples, repeated } from '../action.js';
import { setNodeAction, warnIfMissing } from '../node-action.js';
import { printRows } from '../print-rows.js';

/** Deeper lines lose their leftmost columns. */
const MAX_DRAWN_DEPTH = 24;

interface Options {
  label?: string[];
  olderThan?: number;
  newerThan?: number;
  all?: boolean;
  limit?: number;
  after?: RefName;
  tree?: boolean;
}

export function define(command: Command): void {
  command
    .description('list names')
    .argument('[NAME]', 'a name, name:tag, or a pattern with * and ?')
    .option('--label <KEY[=VALUE]>', 'only snapshots with this label; may be repeated', repeated)
    .option('--older-than <DURATION>', 'only names that last moved at least this long ago', parseDuration)
    .option('--newer-than <DURATION>', 'only names that moved since', parseDuration)
    .option('-a, --all', "also the build cache's names")
    .option('--limit <N>', 'at most this many', (text) => parseInteger(text, 1))
    .option('--after <NAME[:TAG]>', 'start after this name, the last of the page before', parseRefName)
    .option('--tree', 'draw which snapshot descends from which');
  addExamples(
    command,
    'snapyard ls app',
    "snapyard ls 'team/*' --label env=prod --older-than 7d",
    'snapyard ls --tree',
  );

  setNodeAction(command, async (node, { signal, isJson }, pattern: string | undefined, options: Options) => {
    const { label: labels, olderThan: olderThanMs, newerThan: newerThanMs, all: hasBuildCache, limit, after } = options;
    let firstDamage: SnapyardError | undefined;
    const onDamage = (error: SnapyardError): void => {
      firstDamage ??= error;
    };
    const query = { pattern, labels, olderThanMs, newerThanMs, hasBuildCache, limit, after, signal, onDamage };
    if (options.tree) {
      const tree = await listTree(node, query);
      if (isJson) await printRows(tree.flatMap(treeRows), 'json');
      else await printRows(drawTree(tree), { header: ['NAME', 'ID', 'CREATED'], cellsOf: (cells) => cells });
    } else if (isJson) {
      await printRows(listNames(node, query), 'json');
    } else {
      await printRows(listNames(node, query), {
        header: ['NAME', 'TAG', 'ID', 'CREATED', 'SIZE'],
        cellsOf: (ref) => [ref.name, ref.tag, ref.id, ref.createdAt, formatSize(ref.size), ref.pinned ? 'pinned' : ''],
      });
    }
    if (firstDamage) throw firstDamage;
    await warnIfMissing(node, signal);
  });
}

function treeRows({ id, parent, createdAt, refs, depth }: TreeNode): object[] {
  const rows = refs.length > 0 ? refs : [{ id, name: null, tag: null, createdAt, parent }];
  return rows.map((row) => ({ ...row, depth }));
}

function* drawTree(nodes: readonly TreeNode[]): Generator<string[]> {
  const rails: string[] = [];
  for (const { id, createdAt, refs, depth, isLastChild } of nodes) {
    rails.length = Math.max(0, depth - 1);
    const indent = (rails.length > MAX_DRAWN_DEPTH ? '…' : '') + rails.slice(-MAX_DRAWN_DEPTH).join('');
    const branch = depth === 0 ? '' : isLastChild ? '└ ' : '├ ';
    const label =
      refs.map(({ name, tag }) => formatReference({ name, tag })).join(', ') ||
      (createdAt === null ? '(not stored)' : '-');
    yield [indent + branch + label, id, createdAt ?? ''];
    if (depth > 0) rails.push(isLastChild ? '  ' : '│ ');
  }
}
