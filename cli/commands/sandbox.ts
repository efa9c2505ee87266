import type { Command } from 'commander';
import { addExamples } from '../action.js';
import { defineFork, defineSnapshot } from './sandbox/branching.js';
import { defineCopy } from './sandbox/cp.js';
import { defineCreate } from './sandbox/create.js';
import { defineExec } from './sandbox/exec.js';
import { definePause, defineRemove, defineResume, defineTtl } from './sandbox/lifecycle.js';
import { defineInspect, defineList } from './sandbox/listing.js';

export function define(command: Command): void {
  command.description('work with the sandboxes of a daemon or a gateway');
  addExamples(command, 'id=$(snapyard sandbox create py)', 'snapyard sandbox exec $id -- python3 --version');
  defineCreate(command.command('create'));
  defineList(command.command('ls'));
  defineInspect(command.command('inspect'));
  defineExec(command.command('exec'));
  defineCopy(command.command('cp'));
  definePause(command.command('pause'));
  defineResume(command.command('resume'));
  defineTtl(command.command('ttl'));
  defineSnapshot(command.command('snapshot'));
  defineFork(command.command('fork'));
  defineRemove(command.command('rm'));
}
