import type { Command } from 'commander';
import { formatReference } from '../../core/index.js';
import { pinNames } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

/** Defines both `pin` and `unpin`. */
export function define(command: Command): void {
  const pinned = command.name() === 'pin';
  command
    .description(pinned ? 'keep names from every retention policy' : 'let retention policies drop names again')
    .argument('<NAME[:TAG]...>', 'the names');
  addExamples(command, `snapyard ${command.name()} app:stable`);

  setNodeAction(command, async (node, { signal, print }, texts: string[]) => {
    const names = await pinNames(node, texts, pinned, signal);
    print(
      names.map((name) => ({ ...name, pinned })),
      names.map((name) => `${pinned ? 'Pinned' : 'Unpinned'} ${formatReference(name)}`).join('\n'),
    );
  });
}
