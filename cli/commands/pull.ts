import type { Command } from 'commander';
import { formatSize, log } from '../../core/index.js';
import { pull } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command
    .description("fill this node's cache with snapshots")
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .argument('[MORE...]', 'further ones')
    .option('--hot', 'only the hot set and the working sets: what a start and its commands need');
  addExamples(command, 'snapyard pull app:v2', 'snapyard pull --hot task-1 task-2 task-3');

  setNodeAction(command, async (node, invocation, ref: string, more: string[], { hot }: { hot?: boolean }) => {
    const refs = [ref, ...more];
    const pulled = await pull(node, refs, { ...invocation, isHotOnly: hot });
    const lines = pulled.map(({ id, hasHotSet, hasWorkingSet, fetchedBytes, cachedBytes }, at) => {
      if (hot && !hasHotSet && !hasWorkingSet)
        log.warn(`${refs[at]} has no hot set. Run it once, or record one with snapyard mount --record.`);
      return `${refs[at]} is ${id} (${formatSize(fetchedBytes)} fetched, ${formatSize(cachedBytes)} cached)`;
    });
    if (pulled.some(({ complete }) => !complete)) {
      const size = formatSize(node.settings.cacheSize);
      log.warn(`Only part of it fits in a cache of ${size}. The rest is fetched when it is read.`);
    }
    invocation.print(refs.length === 1 ? pulled[0] : { snapshots: pulled }, lines.join('\n'));
  });
}
