import { type Command, Option } from 'commander';
import { SandboxClient } from '../../../client/index.js';
import { collect } from '../../../core/index.js';
import { addExamples, repeated, setAction } from '../../action.js';
import { formatTable } from '../../output.js';
import { parseLabels } from '../../pairs.js';
import { shownSandbox } from './shown.js';

export function defineList(command: Command): void {
  command
    .description('list sandboxes')
    .addOption(new Option('--state <STATE>', 'only those in this state').choices(['running', 'paused', 'lost']))
    .option('--metadata <KEY=VALUE>', 'only those with this pair; may be repeated', repeated)
    .option('-q, --quiet', 'print only ids');
  addExamples(command, 'snapyard sandbox ls --state paused');

  setAction(
    command,
    async ({ settings, signal, print }, options: { state?: string; metadata?: string[]; quiet?: boolean }) => {
      const filter = { state: options.state, metadata: parseLabels(options.metadata) };
      const sandboxes = await collect((await SandboxClient.open(settings, signal)).list(filter));
      const rows = sandboxes.map(({ sandboxID, state, template, startedAt, endAt, clientID }) =>
        options.quiet
          ? [sandboxID]
          : [sandboxID, state, template, startedAt, state === 'running' ? endAt : '', clientID],
      );
      const header = options.quiet ? [] : [['ID', 'STATE', 'TEMPLATE', 'STARTED', 'ENDS', 'NODE']];
      print(sandboxes.map(shownSandbox), formatTable([...header, ...rows]));
    },
  );
}

export function defineInspect(command: Command): void {
  command.description('show a sandbox').argument('<ID>', "the sandbox's id");
  addExamples(command, 'snapyard sandbox inspect $id --json');

  setAction(command, async ({ settings, signal, print }, id: string) => {
    const sandbox = await (await SandboxClient.open(settings, signal)).get(id);
    const { lifecycle, domain, allowInternetAccess: internet = true, trafficAccessToken: trafficToken } = sandbox;
    const shown = {
      ...shownSandbox(sandbox),
      ...lifecycle,
      network: { internet, ...sandbox.network },
      domain,
      trafficToken,
    };
    const rows = Object.entries(shown).flatMap(([field, value]) =>
      value === undefined ? [] : [[field, typeof value === 'string' ? value : JSON.stringify(value)]],
    );
    print(shown, formatTable(rows));
  });
}
