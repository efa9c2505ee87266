import type { Command } from 'commander';
import { runScheduler } from '../../cluster/index.js';
import { addExamples, listening, setAction } from '../action.js';

export function define(command: Command): void {
  command.description('place sandboxes on nodes, and notice dead nodes; needs SNAPYARD_CLUSTER_SECRET');
  addExamples(command, 'snapyard scheduler --listen 0.0.0.0:9090');

  setAction(command, (invocation) => runScheduler(invocation.settings, listening(invocation)));
}
