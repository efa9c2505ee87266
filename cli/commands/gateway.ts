import type { Command } from 'commander';
import { runGateway } from '../../cluster/index.js';
import { addExamples, listening, setAction } from '../action.js';

export function define(command: Command): void {
  command.description('offer the API, envd and guest ports of all nodes at one address; needs SNAPYARD_CLUSTER_SECRET');
  addExamples(command, 'snapyard gateway --listen 0.0.0.0:8080 --schedulers http://10.0.0.2:9090');

  setAction(command, (invocation) => runGateway(invocation.settings, listening(invocation)));
}
