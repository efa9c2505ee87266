import type { Command } from 'commander';
import { copyFromSandbox, copyToSandbox, SandboxClient } from '../../../client/index.js';
import { badInput } from '../../../core/index.js';
import { addExamples, setAction } from '../../action.js';

/** As in Docker, a local path with a colon is written with a slash before it. */
function parsePlace(text: string): { id?: string; path: string } {
  const [, id, path = text] = /^([\w-]+):(.*)$/s.exec(text) ?? [];
  if (path === '') throw badInput('bad-usage', `${JSON.stringify(text)} has no path.`, 'Write PATH or ID:PATH.');
  return { id, path };
}

export function defineCopy(command: Command): void {
  command
    .description('copy a file or a folder into or out of a sandbox, as docker cp does')
    .argument('<SOURCE>', 'PATH or ID:PATH')
    .argument('<DESTINATION>', 'ID:PATH or PATH')
    .option('-u, --user <USER>', "who owns what is copied in, instead of the template's user");
  addExamples(command, 'snapyard sandbox cp ./src $id:/app', 'snapyard sandbox cp $id:/app/result.json .');

  setAction(command, async (invocation, from: string, to: string, { user }: { user?: string }) => {
    const { settings, signal, onProgress, print } = invocation;
    const [source, destination] = [parsePlace(from), parsePlace(to)];
    const id = source.id ?? destination.id;
    if (id === undefined || (source.id && destination.id)) {
      throw badInput('bad-usage', 'Exactly one side must be in a sandbox.', 'Write that side as ID:PATH.');
    }
    const address = await (await SandboxClient.open(settings, signal)).envdOf(id);
    const copy = source.id ? copyFromSandbox : copyToSandbox;
    await copy(address, { source: source.path, destination: destination.path, user, signal, onProgress });
    print({ source: from, destination: to });
  });
}
