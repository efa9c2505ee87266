import { badDockerfile, parseExecForm, type Variables } from '../../formats/index.js';
import type { CopyAction, RunAction } from '../recipe/recipe.js';
import { cannotHonour, type Line, readFlags, warnOfSkip } from './flags.js';
import { maskedLine } from './image-variables.js';
import { type MountSources, planMounts } from './run-mounts.js';

const FLAGS = ['mount', 'network', 'security'];
const PROXY_ARGUMENT = /^(https?|ftp|no|all)_proxy$/i;

/** Docker hands these to every RUN without an ARG, and leaves them out of its cache. */
export function isProxyArgument(name: string): boolean {
  return PROXY_ARGUMENT.test(name);
}

/** The command comes last, after the copies that its mounts need. */
export async function runActions(
  line: Line,
  { buildArgs, masked }: Record<'buildArgs' | 'masked', Variables>,
  sources: MountSources,
): Promise<Array<CopyAction | RunAction>> {
  const flags = readFlags(line, FLAGS);
  const values = {
    written: flags.get('mount') ?? [],
    unaided: readFlags(maskedLine(line, masked), FLAGS).get('mount') ?? [],
  };
  const { copies, ...mounted } = await planMounts(line, values, sources);
  if (flags.has('security')) warnOfSkip(line, '--security', 'a command has a whole VM to itself');
  const network = flags.get('network')?.at(-1) ?? 'default';
  if (network !== 'default' && network !== 'none') {
    throw cannotHonour(`RUN --network=${network}`, "A VM cannot share the host's network. Use default or none.");
  }
  const uncachedEnv = Object.fromEntries([...buildArgs].filter(([name]) => isProxyArgument(name)));
  return [
    ...copies,
    { kind: 'run', command: commandOf(line), internet: network === 'default', uncachedEnv, ...mounted },
  ];
}

function commandOf({ text, hereDocuments }: Line): RunAction['command'] {
  const [first] = hereDocuments;
  if (first?.marker === text) return first.content.startsWith('#!') ? { script: first.content } : first.content;
  if (first) return `${text}\n${hereDocuments.map(({ content, name }) => `${content}${name}\n`).join('')}`;
  const command = parseExecForm(text) ?? text;
  if (command.length === 0) throw badDockerfile('RUN has no command.');
  return command;
}
