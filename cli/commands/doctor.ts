import type { Command } from 'commander';
import { diagnose } from '../../node/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command.description('say what this machine can do, and how to get the rest');
  addExamples(command, 'snapyard doctor');

  setAction(command, async ({ settings, print }) => {
    const diagnosis = await diagnose(settings);
    const rows = diagnosis.findings.flatMap(({ name, status, detail, hint }) => [
      [name, status, detail],
      ...(hint ? [['', '', hint]] : []),
    ]);
    const withoutVms = `store, copy and ${diagnosis.canMount ? 'mount' : 'export'} snapshots and build with --no-boot`;
    const summary = diagnosis.canRunVms
      ? 'This machine can run VMs.'
      : `This machine can ${withoutVms}, but not run VMs.`;
    print(diagnosis, `${formatTable(rows)}\n\n${summary}`);
  });
}
