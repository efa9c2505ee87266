import { Argument, type Command } from 'commander';
import { addExamples } from '../action.js';
import { COMPLETION_SCRIPTS } from '../completion-scripts.js';
import { buildProgram } from '../program.js';

export function define(command: Command): void {
  command
    .description('print a script that completes commands and flags in a shell')
    .addArgument(new Argument('<SHELL>', 'the shell').choices(Object.keys(COMPLETION_SCRIPTS)))
    .action(async (shell: string) => {
      process.stdout.write(`${COMPLETION_SCRIPTS[shell]?.(await buildProgram())}\n`);
    });
  addExamples(command, 'source <(snapyard completion bash)', 'snapyard completion fish | source');
}
