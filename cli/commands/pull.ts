import type { Command } from 'commander';
import { pullSnapshot } from '../../cache/index.js';
import { formatSize, log, parseReference } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';
import { nameOf } from '../reference-name.js';

export function define(command: Command): void {
  command
    .description("fill this node's cache with a snapshot")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--hot', 'only the hot set: what a start needs');
  addExamples(command, 'snapyard pull app:v2 --hot');

  setAction(command, async (invocation, ref: string, { hot = false }: { hot?: boolean }) => {
    const { settings, signal, print } = invocation;
    const reference = parseReference(ref);
    await using node = await openNode(settings);
    const { repository } = node;
    const cache = await node.cache();
    const record = await resolveSnapshot(repository, reference, signal);
    const pulled = await pullSnapshot(cache, record, { ...invocation, isHotOnly: hot, name: nameOf(reference) });
    if (hot && !pulled.hasHotSet) log.warn(`${ref} has no hot set. Record one with snapyard mount --record.`);
    if (!pulled.complete) {
      log.warn(
        `Only part of it fits in a cache of ${formatSize(settings.cacheSize)}. The rest is fetched when it is read.`,
      );
    }
    const sizes = `${formatSize(pulled.fetchedBytes)} fetched, ${formatSize(pulled.cachedBytes)} cached`;
    print({ id: record.id, ...pulled }, `${ref} is ${record.id} (${sizes})`);
  });
}
