import type { Command } from 'commander';
import { formatReference, parseRefName } from '../../core/index.js';
import { openRepository, setPinned } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';

/** Defines both `pin` and `unpin`. */
export function define(command: Command): void {
  const pinned = command.name() === 'pin';
  command
    .description(pinned ? 'keep names from every retention policy' : 'let retention policies drop names again')
    .argument('<NAME[:TAG]...>', 'the names');
  addExamples(command, `snapyard ${command.name()} app:stable`);

  setAction(command, async ({ settings, signal, print }, texts: string[]) => {
    const names = texts.map(parseRefName);
    await using repository = await openRepository(settings);
    await repository.exists(signal);
    for (const name of names) await setPinned(repository, name, pinned, signal);
    print(
      names.map((name) => ({ ...name, pinned })),
      names.map((name) => `${pinned ? 'Pinned' : 'Unpinned'} ${formatReference(name)}`).join('\n'),
    );
  });
}
