import { type Command, Option } from 'commander';
import { SandboxClient } from '../../../client/index.js';
import { parseReference } from '../../../core/index.js';
import { addExamples, repeated, setAction } from '../../action.js';
import { parseLabels, parseVariables } from '../../pairs.js';
import { parseSeconds, shownSandbox } from './shown.js';

interface Options {
  ttl?: number;
  autoPause: boolean;
  autoResume?: boolean;
  onLoss?: 'report' | 'roll-back';
  boot?: boolean;
  env?: string[];
  metadata?: string[];
  internet: boolean;
  allowOut?: string[];
  denyOut?: string[];
  privatePorts?: boolean;
}

export function defineCreate(command: Command): void {
  command
    .description('start a sandbox, and print its id')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--ttl <DURATION>', 'how long it runs before it is paused (default: 5m)', parseSeconds)
    .option('--no-auto-pause', 'remove it when the TTL ends')
    .option('--auto-resume', 'let commands and traffic wake it')
    .addOption(
      new Option('--on-loss <CHOICE>', 'if its VM or node dies: report it, or go back to its last capture').choices([
        'report',
        'roll-back',
      ]),
    )
    .option('--boot', 'boot afresh from the disk, even when the snapshot has memory')
    .option('-e, --env <KEY=VALUE>', 'set a variable for every command; may be repeated', repeated)
    .option('--metadata <KEY=VALUE>', 'a pair to find it by; may be repeated', repeated)
    .option('--no-internet', 'cut it off from the outside')
    .option('--allow-out <TARGET>', 'an address, range or domain that it may reach; may be repeated', repeated)
    .option('--deny-out <TARGET>', 'an address or range that it may not reach; may be repeated', repeated)
    .option('--private-ports', 'let only holders of its traffic token through the proxy');
  addExamples(command, 'snapyard sandbox create py --ttl 1h');

  setAction(command, async ({ settings, signal, print }, ref: string, options: Options) => {
    const { autoPause, onLoss, allowOut, denyOut } = options;
    parseReference(ref);
    const request = {
      templateID: ref,
      timeout: options.ttl,
      autoPause,
      autoResume: { enabled: options.autoResume === true },
      onLoss,
      memory: !options.boot,
      envVars: parseVariables(options.env),
      metadata: parseLabels(options.metadata),
      allow_internet_access: options.internet,
      network: { allowOut, denyOut, allowPublicTraffic: !options.privatePorts },
    };
    const sandbox = await (await SandboxClient.open(settings, signal)).create(request);
    print({ ...shownSandbox(sandbox), trafficToken: sandbox.trafficAccessToken }, sandbox.sandboxID);
  });
}
