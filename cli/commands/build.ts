import type { Command } from 'commander';
import { buildTemplate } from '../../builder/index.js';
import { formatReference, parseRefName, parseSize } from '../../core/index.js';
import { parsePlatform } from '../../formats/index.js';
import { openRepository } from '../../repository/index.js';
import { addExamples, repeated, setAction } from '../action.js';
import { parseLabels } from '../labels.js';

interface Options {
  name: string;
  boot: boolean;
  cache: boolean;
  platform?: string;
  diskSize?: string;
  label?: string[];
}

export function define(command: Command): void {
  command
    .description('build a template from an image')
    .argument('<SOURCE>', 'an OCI layout, a docker save archive, a root file system, or an image in a registry')
    .requiredOption('--name <NAME[:TAG]>', 'the name to give the template')
    .option('--no-boot', 'stop at the disk')
    .option('--no-cache', 'use no result of an earlier build')
    .option('--platform <OS/ARCH>', "the image to take from an index; by default, this machine's")
    .option('--disk-size <SIZE>', 'the size of the disk; by default, the image and room to work')
    .option('--label <KEY=VALUE>', 'a label for the template; may be repeated', repeated);
  addExamples(command, 'snapyard build python.oci --name py');

  setAction(command, async (invocation, source: string, options: Options) => {
    const name = parseRefName(options.name);
    const request = {
      name,
      source,
      platform: options.platform === undefined ? undefined : parsePlatform(options.platform),
      diskBytes: options.diskSize === undefined ? undefined : parseSize(options.diskSize),
      boot: options.boot,
      noCache: !options.cache,
      labels: parseLabels(options.label),
    };
    await using repository = await openRepository(invocation.settings);
    const { id } = await buildTemplate(invocation.settings, repository, request, invocation);
    invocation.print({ id, ...name }, `${formatReference(name)} is ${id}`);
  });
}
