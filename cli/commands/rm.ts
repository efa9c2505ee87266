import type { Command } from 'commander';
import { badInput, formatReference } from '../../core/index.js';
import { removeSelection } from '../../node/index.js';
import { addExamples, repeated } from '../action.js';
import { setNodeAction } from '../node-action.js';

interface Options {
  match?: string;
  label?: string[];
  dryRun?: boolean;
}

/** Labels narrow each other, so a second pattern that replaced the first would remove more than it seems to. */
function onlyPattern(pattern: string, earlier: string | undefined): string {
  if (earlier === undefined) return pattern;
  throw badInput('bad-usage', 'It takes one pattern.', "Join them, as in 'ci/*-old', or run rm once for each.");
}

export function define(command: Command): void {
  command
    .description('remove names; prune then reclaims the space')
    .argument('[REF...]', 'a name or name:tag, or a snapshot id to remove all of its names')
    .option(
      '--match <GLOB>',
      'remove the names that ls lists for this name, name:tag or pattern, but for pinned ones',
      onlyPattern,
    )
    .option('--label <KEY[=VALUE]>', 'likewise, those of snapshots with this label; may be repeated', repeated)
    .option('--dry-run', 'show the names and remove nothing');
  addExamples(command, 'snapyard rm app:v1 app:v2', "snapyard rm --match 'ci/*' --label branch=old --dry-run");

  setNodeAction(command, async (node, { signal, onProgress, print }, refs: string[], options: Options) => {
    const { match, label: labels, dryRun } = options;
    const removal = await removeSelection(node, { refs, match, labels, dryRun }, { signal, onProgress });
    const lines = [
      ...removal.removed.map((name) => `${dryRun ? 'Would remove' : 'Removed'} ${formatReference(name)}`),
      ...removal.pinned.map((name) => `Kept ${formatReference(name)}, which is pinned`),
    ];
    print(removal, lines.join('\n') || 'No name matches.');
  });
}
