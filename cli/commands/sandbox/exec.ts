import type { Command } from 'commander';
import { execInSandbox, SandboxClient } from '../../../client/index.js';
import { addExamples, setAction } from '../../action.js';
import { addGuestCommandFlags, contextOf, type GuestCommandFlags } from '../../guest-command.js';

export function defineExec(command: Command): void {
  addGuestCommandFlags(command, 'send standard input')
    .description("run a command in a sandbox, and exit with the command's status")
    .argument('<ID>', "the sandbox's id")
    .argument('<CMD...>', 'the command, after --');
  addExamples(command, "snapyard sandbox exec $id -- python3 -c 'print(6*7)'", 'snapyard sandbox exec -it $id -- sh');

  setAction(command, async ({ settings, signal }, id: string, argv: string[], options: GuestCommandFlags) => {
    const request = { argv, ...contextOf(options), tty: options.tty };
    const address = await (await SandboxClient.open(settings, signal)).envdOf(id);
    const { stdout, stderr } = process;
    const stdin = options.interactive ? process.stdin : undefined;
    process.exitCode = await execInSandbox(address, { ...request, stdin, stdout, stderr, signal });
  });
}
