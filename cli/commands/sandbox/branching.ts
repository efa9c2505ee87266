import type { Command } from 'commander';
import { SandboxClient } from '../../../client/index.js';
import { formatReference, log, parseInteger, parseRefName, SnapyardError } from '../../../core/index.js';
import { addExamples, repeated, setAction } from '../../action.js';
import { parseLabels } from '../../pairs.js';
import { parseSeconds, shownSandbox } from './shown.js';

export function defineSnapshot(command: Command): void {
  command
    .description('commit a snapshot of a sandbox, which runs on')
    .argument('<ID>', "the sandbox's id")
    .requiredOption('--name <NAME[:TAG]>', 'the name to give the snapshot')
    .option('--no-memory', 'take only its files')
    .option('--label <KEY=VALUE>', 'a label for the snapshot; may be repeated', repeated);
  addExamples(command, 'snapyard sandbox snapshot $id --name py:ready');

  setAction(
    command,
    async ({ settings, signal, print }, id: string, options: { name: string; memory: boolean; label?: string[] }) => {
      const name = parseRefName(options.name);
      const request = { name: options.name, memory: options.memory, labels: parseLabels(options.label) };
      const { buildID, diskSynced } = await (await SandboxClient.open(settings, signal)).snapshot(id, request);
      if (diskSynced === false) log.warn('The guest did not sync its disk, which alone may lack the last writes.');
      print(
        { id: buildID, ...name, ...(diskSynced === false && { diskSynced }) },
        `${formatReference(name)} is ${buildID}`,
      );
    },
  );
}

export function defineFork(command: Command): void {
  command
    .description("start children with a sandbox's files, memory and processes, and print their ids")
    .argument('<ID>', "the parent's id")
    .option('--count <N>', 'how many, up to 100', (text) => parseInteger(text, 1), 1)
    .option('--ttl <DURATION>', 'how long each runs (default: 5m)', parseSeconds);
  addExamples(command, 'snapyard sandbox fork $id --count 8');

  setAction(command, async ({ settings, signal, print }, id: string, options: { count: number; ttl?: number }) => {
    const { count, ttl: timeout } = options;
    const { children, failures } = await (await SandboxClient.open(settings, signal)).fork(id, { count, timeout });
    print(children.map(shownSandbox), children.map(({ sandboxID }) => sandboxID).join('\n'));
    const [first] = failures;
    if (!first) return;
    const message = `${failures.length} of ${count} children did not start: ${first.message}`;
    throw new SnapyardError(first.kind, first.code, message, first.hint);
  });
}
