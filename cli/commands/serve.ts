import type { Command } from 'commander';
import { Membership } from '../../cluster/index.js';
import { serve } from '../../server/index.js';
import { addExamples, listening, setAction } from '../action.js';

export function define(command: Command): void {
  command.description('run the node daemon and its HTTP API; SIGINT or SIGTERM pauses every sandbox and stops it');
  addExamples(command, 'snapyard serve', 'snapyard serve --listen 0.0.0.0:8443 --tls-cert cert.pem --tls-key key.pem');

  setAction(command, (invocation) => {
    const { settings } = invocation;
    return serve(settings, { ...listening(invocation), membership: settings.schedulers && new Membership(settings) });
  });
}
