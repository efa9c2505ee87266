import type { Command } from 'commander';
import { drainNode, listNodes } from '../../client/index.js';
import { formatSize } from '../../core/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

const HEADER = ['ID', 'STATE', 'RUNNING', 'PAUSED', 'LOST', 'MEMORY', 'VMM', 'ADDRESS'];

export function define(command: Command): void {
  command.description("list or drain a cluster's nodes, through its gateway");
  addExamples(command, 'snapyard nodes --server http://gateway:8080');

  const list = command.command('ls', { isDefault: true }).alias('list').description('list the nodes');
  addExamples(list, 'snapyard nodes ls --json');
  setAction(list, async ({ settings, signal, print }) => {
    const nodes = await listNodes(settings, signal);
    const rows = nodes.map(({ id, state, usage, identity, url }) => [
      id,
      usage.isDiskFull ? `${state}, disk full` : state,
      ...[usage.running, usage.paused, usage.lost].map(String),
      `${formatSize(usage.memoryBytes)} of ${formatSize(usage.maxMemoryBytes)}`,
      `${identity.vmm} ${identity.version} (${identity.accelerator})`,
      url,
    ]);
    print(nodes, formatTable([HEADER, ...rows]));
  });

  const drain = command
    .command('drain')
    .description('pause, commit and release all that a node holds; it takes nothing more until it is restarted')
    .argument('<ID>', "the node's id");
  addExamples(drain, 'snapyard nodes drain node-3');
  setAction(drain, async ({ settings, signal, print }, id: string) => {
    await drainNode(settings, id, signal);
    print({ id, state: 'draining' }, `Drained ${id}`);
  });
}
