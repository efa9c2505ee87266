import type { Command } from 'commander';
import { upgradeRepository } from '../../node/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';

export function define(command: Command): void {
  command.description('move the repository to the newest format, which older releases cannot use');
  addExamples(command, 'snapyard upgrade --repo s3://bucket/snapshots');

  setNodeAction(command, async (node, invocation) => {
    const { from, to } = await upgradeRepository(node, invocation);
    const { location } = node.repository.backend;
    invocation.print(
      { from, to },
      from === to ? `${location} has format ${to} already.` : `Upgraded ${location} from format ${from} to ${to}.`,
    );
  });
}
