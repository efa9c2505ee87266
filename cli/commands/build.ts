import type { Command } from 'commander';
import { badInput, formatReference, parseDuration, parseInteger, parseRefName, parseSize } from '../../core/index.js';
import { parsePlatform } from '../../formats/index.js';
import { type BuildLog, type BuildRequest, build } from '../../node/index.js';
import { addExamples, repeated } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { parseLabels, parseVariables } from '../pairs.js';

interface Options extends Pick<BuildRequest, 'boot' | 'platform' | 'cpus'> {
  name: string;
  file?: string;
  buildArg?: string[];
  target?: string;
  cache: boolean;
  diskSize?: number;
  memory?: number;
  startCmd?: string;
  readyCmd?: string;
  readyTimeout?: number;
  label?: string[];
}

export function define(command: Command): void {
  command
    .description('build a template from an image or a Dockerfile')
    .argument(
      '<SOURCE>',
      'an image in a registry, an OCI layout, a docker save archive or a root file system; with -f, the context',
    )
    .requiredOption('--name <NAME[:TAG]>', 'the name to give the template')
    .option('-f, --file <DOCKERFILE>', 'build this Dockerfile; - reads standard input')
    .option('--build-arg <NAME[=VALUE]>', "an ARG's value, by default from the environment; may be repeated", repeated)
    .option('--target <STAGE>', 'the stage of the Dockerfile to stop at')
    .option('--no-boot', 'stop at the disk')
    .option('--no-cache', 'use no result of an earlier build')
    .option('--platform <OS/ARCH>', "the image to take from an index; by default, this machine's", parsePlatform)
    .option('--disk-size <SIZE>', 'the size of the disk; by default, the image and room to work', parseSize)
    .option('--cpus <COUNT>', "the guest's CPUs", (text) => parseInteger(text, 1))
    .option('--memory <SIZE>', "the guest's memory", parseSize)
    .option('--start-cmd <COMMAND>', 'a shell line to leave running in the template')
    .option('--ready-cmd <COMMAND>', 'a shell line to repeat until it succeeds, before the snapshot')
    .option('--ready-timeout <DURATION>', 'how long to wait for that; by default, 10m', parseDuration)
    .option('--label <KEY=VALUE>', 'a label for the template; may be repeated', repeated);
  addExamples(
    command,
    'snapyard build python.oci --name py',
    'snapyard build -f Dockerfile . --name web --start-cmd "npm start" --ready-cmd "curl -f localhost:3000"',
  );

  setNodeAction(command, async (node, invocation, source: string, options: Options) => {
    const request = requestOf(source, options);
    const onLog = ({ kind, text }: BuildLog): void => invocation.note(kind === 'step' ? text : `  ${text}`);
    const { id } = await build(node, request, { ...invocation, onLog });
    invocation.print({ id, ...request.name }, `${formatReference(request.name)} is ${id}`);
  });
}

function requestOf(source: string, options: Options): BuildRequest {
  const { file, buildArg, target } = options;
  if (file === undefined && (buildArg || target !== undefined)) {
    throw badInput('bad-usage', '--build-arg and --target need a Dockerfile.', 'Name one with -f.');
  }
  return {
    name: parseRefName(options.name),
    from:
      file === undefined
        ? { source }
        : { dockerfile: file, contextDir: source, buildArgs: parseVariables(buildArg), target },
    platform: options.platform,
    diskBytes: options.diskSize,
    boot: options.boot,
    cpus: options.cpus,
    memoryBytes: options.memory,
    startCommand: options.startCmd,
    readyCommand: options.readyCmd,
    readyTimeoutMs: options.readyTimeout,
    noCache: !options.cache,
    labels: parseLabels(options.label),
  };
}
