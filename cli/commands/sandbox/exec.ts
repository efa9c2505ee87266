import type { Command } from 'commander';
import { execInSandbox, SandboxClient } from '../../../server/index.js';
import { addExamples, repeated, setAction } from '../../action.js';
import { parseVariables } from '../../local-terminal.js';

interface Options {
  interactive?: boolean;
  tty?: boolean;
  env?: string[];
  user?: string;
  workdir?: string;
}

export function defineExec(command: Command): void {
  command
    .description("run a command in a sandbox, and exit with the command's status")
    .argument('<ID>', "the sandbox's id")
    .argument('<CMD...>', 'the command, after --')
    .option('-i, --interactive', 'send standard input')
    .option('-t, --tty', 'give the command a terminal')
    .option('-e, --env <KEY=VALUE>', 'set a variable; may be repeated', repeated)
    .option('-u, --user <USER[:GROUP]>', "run as this user, instead of the template's")
    .option('-w, --workdir <DIR>', "run in this directory, instead of the template's");
  addExamples(command, "snapyard sandbox exec $id -- python3 -c 'print(6*7)'", 'snapyard sandbox exec -it $id -- sh');

  setAction(command, async ({ settings, signal }, id: string, argv: string[], options: Options) => {
    const { tty, user, workdir: cwd } = options;
    const env = { ...(tty && process.env.TERM && { TERM: process.env.TERM }), ...parseVariables(options.env) };
    const address = await (await SandboxClient.open(settings, signal)).envdOf(id);
    const { stdout, stderr } = process;
    const stdin = options.interactive ? process.stdin : undefined;
    process.exitCode = await execInSandbox(address, { argv, env, cwd, user, tty, stdin, stdout, stderr, signal });
  });
}
