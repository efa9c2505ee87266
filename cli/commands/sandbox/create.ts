import { type Command, Option } from 'commander';
import { SandboxClient } from '../../../client/index.js';
import {
  badInput,
  Cleanup,
  isRegistryAddress,
  LIMIT_SETTINGS,
  MiB,
  parseReference,
  settingSpellings,
} from '../../../core/index.js';
import { addExamples, type Invocation, repeated, setAction } from '../../action.js';
import { parseLabels, parseVariables } from '../../pairs.js';
import {
  addStartFlags,
  addStartupFlags,
  missingSource,
  type StartFlags,
  type StartupFlags,
} from '../../start-flags.js';
import { parseSeconds, shownSandbox } from './shown.js';

interface Options extends StartFlags, StartupFlags {
  ttl?: number;
  autoPause: boolean;
  retention?: number;
  autoResume?: boolean;
  onLoss?: 'report' | 'roll-back';
  env?: string[];
  metadata?: string[];
  internet: boolean;
  allowOut?: string[];
  denyOut?: string[];
  privatePorts?: boolean;
}

export function defineCreate(command: Command): void {
  addStartupFlags(addStartFlags(command))
    .description('start a sandbox, and print its id')
    .argument('[REF]', 'a name, name:tag or snapshot id; none with --image')
    .option('--ttl <DURATION>', 'how long it runs before it is paused (default: 5m)', parseSeconds)
    .option('--no-auto-pause', 'remove it when the TTL ends')
    .option(
      '--retention <DURATION>',
      "remove it once it has been paused this long (default: the daemon's --paused-ttl)",
      parseSeconds,
    )
    .option('--auto-resume', 'let commands and traffic wake it')
    .addOption(
      new Option('--on-loss <CHOICE>', 'if its VM or node dies: report it, or go back to its last capture').choices([
        'report',
        'roll-back',
      ]),
    )
    .option('-e, --env <KEY=VALUE>', 'set a variable for every command; may be repeated', repeated)
    .option('--metadata <KEY=VALUE>', 'a pair to find it by; may be repeated', repeated)
    .option('--no-internet', 'cut it off from the outside')
    .option('--allow-out <TARGET>', 'an address, range or domain that it may reach; may be repeated', repeated)
    .option('--deny-out <TARGET>', 'an address or range that it may not reach; may be repeated', repeated)
    .option('--private-ports', 'let only holders of its traffic token through the proxy');
  // Each is its node's setting, without `sandbox-`.
  const limitOptions = Object.entries(LIMIT_SETTINGS).map(([key, { limit, parse, placeholder }]) => {
    const { flag } = settingSpellings(key);
    const help = `its own limit, in place of the daemon's ${flag}; 0 for none`;
    const option = new Option(`${flag.replace('sandbox-', '')} <${placeholder}>`, help).argParser(parse);
    command.addOption(option);
    return [limit, option.attributeName()] as const;
  });
  addExamples(
    command,
    'snapyard sandbox create py --ttl 1h',
    'snapyard sandbox create --image debian:12 --cpus 2 --memory 2G',
  );

  setAction(command, async (invocation, ref: string | undefined, options: Options) => {
    const { image, autoPause, onLoss, allowOut, denyOut } = options;
    if (image === undefined) parseReference(ref ?? missingSource());
    else if (ref !== undefined)
      throw badInput('bad-usage', '--image takes the place of REF.', 'Give only one of them.');
    const limits = limitOptions
      .map(([limit, name]) => [limit, command.getOptionValue(name)])
      .filter(([, value]) => value !== undefined);
    const request = {
      limits: limits.length > 0 ? Object.fromEntries(limits) : undefined,
      cpuCount: options.cpus,
      memoryMB: wholeMiB('--memory', options.memory),
      diskSizeMB: wholeMiB('--disk-size', options.diskSize),
      drives: options.drive?.map(({ ref, ...mount }) => ({ templateID: ref, ...mount })),
      init: options.init,
      startEntrypoint: options.startEntrypoint,
      timeout: options.ttl,
      autoPause,
      pausedRetentionSeconds: options.retention,
      autoResume: { enabled: options.autoResume === true },
      onLoss,
      memory: !options.boot,
      envVars: parseVariables(options.env),
      metadata: parseLabels(options.metadata),
      allow_internet_access: options.internet,
      network: { allowOut, denyOut, allowPublicTraffic: !options.privatePorts },
    };
    const client = await SandboxClient.open(invocation.settings, invocation.signal);
    await using held = new Cleanup();
    const templateID = image === undefined ? ref : await buildIfLocal(image, options.diskSize, invocation, held);
    const sandbox = await client.create({ ...request, ...(templateID === undefined ? { image } : { templateID }) });
    invocation.print({ ...shownSandbox(sandbox), trafficToken: sandbox.trafficAccessToken }, sandbox.sandboxID);
  });
}

function wholeMiB(flag: string, bytes: number | undefined): number | undefined {
  if (bytes === undefined || (bytes > 0 && bytes % MiB === 0)) return bytes && bytes / MiB;
  throw badInput('bad-machine-size', `${flag} cannot be ${bytes} bytes.`, 'Give a whole number of MiB, such as 512M.');
}

/** A daemon reads only registries, so a file's disk is built here, into the daemon's repository. Gives its id. */
async function buildIfLocal(
  image: string,
  diskBytes: number | undefined,
  { settings, signal, onProgress }: Invocation,
  held: Cleanup,
): Promise<string | undefined> {
  if (isRegistryAddress(image)) return undefined;
  const { isLocalImage, obtainStartDisk, openNode } = await import('../../../node/index.js');
  if (!(await isLocalImage(image))) return undefined;
  if (settings.singleWriter) {
    const message = 'With --single-writer only the daemon may write, and it reads no file.';
    throw badInput('bad-usage', message, 'Push the image to a registry, and name it there.');
  }
  const node = held.use(await openNode(settings));
  return held.use(await obtainStartDisk(node, { from: { image }, diskBytes }, { signal, onProgress })).record.id;
}
