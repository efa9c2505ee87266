import type { Command } from 'commander';
import { formatSize, log } from '../../core/index.js';
import { pull } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description("fill this node's cache with a snapshot")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--hot', 'only the hot set: what a start needs');
  addExamples(command, 'snapyard pull app:v2 --hot');

  setNodeAction(command, async (node, invocation, ref: string, { hot }: { hot?: boolean }) => {
    const pulled = await pull(node, ref, { ...invocation, isHotOnly: hot });
    if (hot && !pulled.hasHotSet) log.warn(`${ref} has no hot set. Record one with snapyard mount --record.`);
    if (!pulled.complete) {
      const size = formatSize(node.settings.cacheSize);
      log.warn(`Only part of it fits in a cache of ${size}. The rest is fetched when it is read.`);
    }
    const sizes = `${formatSize(pulled.fetchedBytes)} fetched, ${formatSize(pulled.cachedBytes)} cached`;
    invocation.print(pulled, `${ref} is ${pulled.id} (${sizes})`);
  });
}
