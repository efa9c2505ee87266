import { type Command, Option } from 'commander';
import { readLocalKey } from '../../client/index.js';
import { notFound } from '../../core/index.js';
import { addKey, listKeys, ROLES, type Role, revokeKey } from '../../server/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command.description("add, list and revoke this home's API keys; a running server follows at once");
  addExamples(command, 'snapyard key add ci', 'snapyard key revoke ci');

  const add = command
    .command('add')
    .description('make a key and print it, this once')
    .argument('<NAME>', 'what logs and other commands call it')
    .addOption(new Option('--role <ROLE>', 'what it may do').choices(ROLES).default('user'));
  addExamples(add, 'snapyard key add prometheus --role read-only');
  setAction(add, async ({ settings, print }, name: string, { role }: { role: Role }) => {
    const key = await addKey(settings, name, role);
    print({ name, role, key }, key);
  });

  const list = command.command('ls').description('list the keys');
  addExamples(list, 'snapyard key ls');
  setAction(list, async ({ settings, print }) => {
    const keys = listKeys(settings).map(({ name, role, createdAt }) => ({ name, role, createdAt }));
    print(keys, formatTable([['NAME', 'ROLE', 'CREATED'], ...keys.map(Object.values)]));
  });

  const revoke = command.command('revoke').description('end a key').argument('<NAME>', "the key's name");
  addExamples(revoke, 'snapyard key revoke ci');
  setAction(revoke, async ({ settings, print }, name: string) => {
    await revokeKey(settings, name);
    print({ revoked: name }, `Revoked ${name}`);
  });

  const show = command.command('show').description('print the key that the commands of this home send');
  addExamples(show, 'export E2B_API_KEY=$(snapyard key show)');
  setAction(show, async ({ settings, print }) => {
    const key = settings.apiKey ?? (await readLocalKey(settings));
    if (!key) throw notFound('key-not-found', 'This home has no key yet.', 'The first snapyard serve makes it.');
    print({ key }, key);
  });
}
