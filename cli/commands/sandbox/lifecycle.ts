import type { Command } from 'commander';
import { SandboxClient } from '../../../client/index.js';
import { errorMessage, log, mapConcurrent } from '../../../core/index.js';
import { addExamples, type Invocation, setAction } from '../../action.js';
import { parseSeconds, shownSandbox } from './shown.js';

const CONCURRENT_REMOVALS = 8;

async function changeAndShow(
  { settings, signal, print }: Invocation,
  id: string,
  change: (client: SandboxClient) => Promise<void>,
): Promise<void> {
  const client = await SandboxClient.open(settings, signal);
  await change(client);
  const sandbox = await client.get(id);
  const detail = sandbox.state === 'running' ? `until ${sandbox.endAt}` : `and ${sandbox.checkpoint.state}`;
  print(shownSandbox(sandbox), `${id} is ${sandbox.state} ${detail}`);
}

export function definePause(command: Command): void {
  command
    .description('stop a sandbox and keep its state; it then holds no process and no memory')
    .argument('<ID>', "the sandbox's id")
    .option('--wait', 'return only when the pause is committed')
    .option('--no-memory', 'keep only its files, so that the next start is a boot');
  addExamples(command, 'snapyard sandbox pause $id --wait');

  setAction(command, (invocation, id: string, { wait, memory }: { wait?: boolean; memory: boolean }) =>
    changeAndShow(invocation, id, (client) => client.pause(id, { wait, memory })),
  );
}

export function defineResume(command: Command): void {
  command
    .description('go on from a pause')
    .argument('<ID>', "the sandbox's id")
    .option('--ttl <DURATION>', 'how long it runs (default: as long as last time)', parseSeconds)
    .option('--boot', 'boot from its files, and drop its saved memory');
  addExamples(command, 'snapyard sandbox resume $id');

  setAction(command, (invocation, id: string, { ttl, boot }: { ttl?: number; boot?: boolean }) =>
    changeAndShow(invocation, id, (client) => client.resume(id, { timeout: ttl, memory: !boot })),
  );
}

export function defineTtl(command: Command): void {
  command
    .description("set when a running sandbox's time ends")
    .argument('<ID>', "the sandbox's id")
    .argument('<DURATION>', 'counted from now', parseSeconds);
  addExamples(command, 'snapyard sandbox ttl $id 2h');

  setAction(command, (invocation, id: string, seconds: number) =>
    changeAndShow(invocation, id, (client) => client.setTimeout(id, seconds)),
  );
}

export function defineRemove(command: Command): void {
  command.description('remove sandboxes, running or not').argument('<ID...>', "the sandboxes' ids");
  addExamples(command, 'snapyard sandbox rm $(snapyard sandbox ls -q)');

  setAction(command, async ({ settings, signal, print }, ids: string[]) => {
    const client = await SandboxClient.open(settings, signal);
    const failures: unknown[] = [];
    const outcomes = await mapConcurrent([...new Set(ids)], CONCURRENT_REMOVALS, (id) =>
      client.remove(id).then(
        () => id,
        (error: unknown) => void failures.push(error),
      ),
    );
    const removed = outcomes.filter((id) => id !== undefined);
    if (removed.length > 0) print({ removed }, removed.map((id) => `Removed ${id}`).join('\n'));
    signal.throwIfAborted();
    for (const failure of failures.slice(1)) log.error(errorMessage(failure));
    if (failures.length > 0) throw failures[0];
  });
}
