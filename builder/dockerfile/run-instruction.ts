import { badDockerfile, parseExecForm } from '../../formats/index.js';
import type { CacheFolder, RunAction } from '../recipe/recipe.js';
import { cannotHonour, type Line, readFlags, warnOfSkip } from './flags.js';

const PROXY_ARGUMENT = /^(https?|ftp|no|all)_proxy$/i;

/** Docker hands these to every RUN without an ARG, and leaves them out of its cache. */
export function isProxyArgument(name: string): boolean {
  return PROXY_ARGUMENT.test(name);
}

export function runAction(line: Line, buildArgs: ReadonlyMap<string, string>): RunAction {
  const flags = readFlags(line, ['mount', 'network', 'security']);
  const cacheFolders = (flags.get('mount') ?? []).map((mount) => cacheFolderOf(mount, line));
  if (flags.has('security')) warnOfSkip(line, '--security', 'a command has a whole VM to itself');
  const network = flags.get('network')?.at(-1) ?? 'default';
  if (network !== 'default' && network !== 'none') {
    throw cannotHonour(`RUN --network=${network}`, "A VM cannot share the host's network. Use default or none.");
  }
  const uncachedEnv = Object.fromEntries([...buildArgs].filter(([name]) => isProxyArgument(name)));
  return { kind: 'run', command: commandOf(line), internet: network === 'default', uncachedEnv, cacheFolders };
}

function cacheFolderOf(mount: string, line: Line): CacheFolder {
  const options = new Map(
    mount.split(',').map((option): [string, string] => {
      const [name = '', value = ''] = option.split(/=(.*)/s, 2);
      return [name.toLowerCase(), value];
    }),
  );
  const type = options.get('type') ?? 'bind';
  if (type !== 'cache') throw cannotHonour(`RUN --mount=type=${type}`, 'COPY the files in an earlier stage instead.');
  if (options.has('from')) warnOfSkip(line, '--mount=from', 'a cache starts empty');
  const path = options.get('target') ?? options.get('dst') ?? options.get('destination');
  const [mode, uid, gid] = [options.get('mode') ?? '755', options.get('uid') ?? '0', options.get('gid') ?? '0'];
  if (!path || !/^0*[0-7]{1,4} \d{1,9} \d{1,9}$/.test(`${mode} ${uid} ${gid}`)) {
    throw badDockerfile('A cache needs a target, and takes its mode, uid and gid as numbers.');
  }
  return { path, mode: Number.parseInt(mode, 8), uid: Number(uid), gid: Number(gid) };
}

function commandOf({ text, hereDocuments }: Line): RunAction['command'] {
  const [first] = hereDocuments;
  if (first?.marker === text) return first.content.startsWith('#!') ? { script: first.content } : first.content;
  if (first) return `${text}\n${hereDocuments.map(({ content, name }) => `${content}${name}\n`).join('')}`;
  const command = parseExecForm(text) ?? text;
  if (command.length === 0) throw badDockerfile('RUN has no command.');
  return command;
}
