import type { Command } from 'commander';
import { badInput, formatReference, parseDuration, parseInteger, parseRefName, parseSize } from '../../core/index.js';
import { parsePlatform } from '../../formats/index.js';
import { type BuildLog, type BuildRequest, build, type ListRequest, MAX_LIST_JOBS } from '../../node/index.js';
import { addExamples, repeated } from '../action.js';
import { buildFromList } from '../build-list.js';
import { setNodeAction } from '../node-action.js';
import { parseLabels, parseVariables } from '../pairs.js';
import { readSecrets } from '../secrets.js';
import { addStartupFlags, type StartupFlags } from '../start-flags.js';

interface Options extends Pick<BuildRequest, 'boot' | 'platform' | 'cpus'>, StartupFlags {
  name?: string;
  list?: string;
  jobs?: number;
  skipExisting?: boolean;
  file?: string;
  buildArg?: string[];
  secret?: string[];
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
    .description('build a template from an image or a Dockerfile, or many from a list')
    .argument(
      '[SOURCE]',
      'an image in a registry, an OCI layout, a docker save archive or a root file system; with -f, the context',
    )
    .option('--name <NAME[:TAG]>', 'the name to give the template')
    .option('--list <FILE>', 'build each line, SOURCE NAME[:TAG], unless it is built already; - reads standard input')
    .option('--jobs <COUNT>', 'how many of a list to build at once; by default, 4', (text) =>
      parseInteger(text, 1, MAX_LIST_JOBS),
    )
    .option('--skip-existing', "leave a list's names that exist, without asking whether their images have changed")
    .option('-f, --file <DOCKERFILE>', 'build this Dockerfile; - reads standard input')
    .option('--build-arg <NAME[=VALUE]>', "an ARG's value, by default from the environment; may be repeated", repeated)
    .option('--secret <id=ID,src=FILE>', 'for RUN --mount=type=secret, or with env=VARIABLE; may be repeated', repeated)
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
    addStartupFlags(command),
    'snapyard build python.oci --name py',
    'snapyard build --list tasks.txt --no-boot',
    'snapyard build -f Dockerfile . --name web --start-cmd "npm start" --ready-cmd "curl -f localhost:3000"',
  );

  setNodeAction(command, async (node, invocation, source: string | undefined, options: Options) => {
    const { list, jobs, skipExisting } = options;
    if (list !== undefined) {
      if (
        [source, options.name, options.file, options.buildArg, options.secret, options.target].some(
          (given) => given !== undefined,
        )
      ) {
        const hint = 'Leave out SOURCE, --name, -f, --build-arg, --secret and --target.';
        throw badInput('bad-usage', '--list takes its images and their names from the file.', hint);
      }
      return buildFromList(node, invocation, list, { shared: sharedOf(options), jobs, skipExisting });
    }
    const request = await requestOf(source, options);
    const onLog = ({ kind, text }: BuildLog): void => invocation.note(kind === 'step' ? text : `  ${text}`);
    const { id } = await build(node, request, { ...invocation, onLog });
    invocation.print({ id, ...request.name }, `${formatReference(request.name)} is ${id}`);
  });
}

async function requestOf(source: string | undefined, options: Options): Promise<BuildRequest> {
  const { name, file, buildArg, secret, target } = options;
  if (source === undefined || name === undefined) {
    const fault =
      name === undefined ? "required option '--name <NAME[:TAG]>' not specified" : "missing required argument 'SOURCE'";
    throw badInput('bad-usage', fault, 'See snapyard build --help.');
  }
  if (options.jobs !== undefined || options.skipExisting) {
    throw badInput('bad-usage', '--jobs and --skip-existing need a list.', 'Name one with --list.');
  }
  if (file === undefined && (buildArg || target !== undefined)) {
    throw badInput('bad-usage', '--build-arg and --target need a Dockerfile.', 'Name one with -f.');
  }
  if (file === undefined && secret) throw badInput('bad-usage', '--secret needs a Dockerfile.', 'Name one with -f.');
  return {
    name: parseRefName(name),
    from:
      file === undefined
        ? { source }
        : {
            dockerfile: file,
            contextDir: source,
            buildArgs: parseVariables(buildArg),
            secrets: await readSecrets(secret),
            target,
          },
    ...sharedOf(options),
  };
}

function sharedOf(options: Options): ListRequest['shared'] {
  return {
    platform: options.platform,
    diskBytes: options.diskSize,
    boot: options.boot,
    cpus: options.cpus,
    memoryBytes: options.memory,
    init: options.init,
    startsEntrypoint: options.startEntrypoint,
    startCommand: options.startCmd,
    readyCommand: options.readyCmd,
    readyTimeoutMs: options.readyTimeout,
    noCache: !options.cache,
    labels: parseLabels(options.label),
  };
}
