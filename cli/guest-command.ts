// The flags that `run` and `sandbox exec` share.
import type { Command } from 'commander';
import type { Command as GuestCommand } from '../runtime/index.js';
import { repeated } from './action.js';
import { parseVariables } from './pairs.js';

export interface GuestCommandFlags {
  interactive?: boolean;
  tty?: boolean;
  env?: string[];
  user?: string;
  workdir?: string;
}

export function addGuestCommandFlags(command: Command, inputHelp: string): Command {
  return command
    .option('-i, --interactive', inputHelp)
    .option('-t, --tty', 'give the command a terminal')
    .option('-e, --env <KEY=VALUE>', 'set a variable; may be repeated', repeated)
    .option('-u, --user <USER[:GROUP]>', "run as this user, instead of the image's")
    .option('-w, --workdir <DIR>', "run in this directory, instead of the image's");
}

export function contextOf({ tty, env, user, workdir }: GuestCommandFlags): Pick<GuestCommand, 'env' | 'user' | 'cwd'> {
  const terminal = tty ? { TERM: process.env.TERM || 'xterm-256color' } : undefined;
  return { env: { ...terminal, ...parseVariables(env) }, user, cwd: workdir };
}
