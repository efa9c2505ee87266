import { badDockerfile, parseExecForm } from '../../formats/index.js';
import type { RunAction } from '../recipe/recipe.js';
import { cannotHonour, type Line, readFlags, warnOfSkip } from './flags.js';

const PROXY_ARGUMENT = /^(https?|ftp|no|all)_proxy$/i;

/** Docker hands these to every RUN without an ARG, and leaves them out of its cache. */
export function isProxyArgument(name: string): boolean {
  return PROXY_ARGUMENT.test(name);
}

export function runAction(line: Line, buildArgs: ReadonlyMap<string, string>): RunAction {
  const flags = readFlags(line, ['mount', 'network', 'security']);
  for (const mount of flags.get('mount') ?? []) {
    const type = /(?:^|,)type=([^,]*)/.exec(mount)?.[1] ?? 'bind';
    if (type !== 'cache') throw cannotHonour(`RUN --mount=type=${type}`, 'COPY the files in an earlier stage instead.');
    warnOfSkip(line, '--mount=type=cache', 'what the command puts there stays in the disk');
  }
  if (flags.has('security')) warnOfSkip(line, '--security', 'a command has a whole VM to itself');
  const network = flags.get('network')?.at(-1) ?? 'default';
  if (network !== 'default' && network !== 'none') {
    throw cannotHonour(`RUN --network=${network}`, "A VM cannot share the host's network. Use default or none.");
  }
  const uncachedEnv = Object.fromEntries([...buildArgs].filter(([name]) => isProxyArgument(name)));
  return { kind: 'run', command: commandOf(line), internet: network === 'default', uncachedEnv };
}

function commandOf({ text, hereDocuments }: Line): RunAction['command'] {
  const [first] = hereDocuments;
  if (first?.marker === text) return first.content.startsWith('#!') ? { script: first.content } : first.content;
  if (first) return `${text}\n${hereDocuments.map(({ content, name }) => `${content}${name}\n`).join('')}`;
  const command = parseExecForm(text) ?? text;
  if (command.length === 0) throw badDockerfile('RUN has no command.');
  return command;
}
