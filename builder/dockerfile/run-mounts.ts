// The values of RUN --mount.
import { posix } from 'node:path';
import { badInput, parseSize, shortened } from '../../core/index.js';
import { badDockerfile } from '../../formats/index.js';
import type { CopyAction, CopyOrigin, RunAction, RunMount } from '../recipe/recipe.js';
import { cannotHonour, type Line, reachesOutside, warnOfSkip } from './flags.js';

const KNOWN_OPTIONS = new Map([
  ['bind', ['source', 'from', 'rw', 'ro']],
  ['cache', []],
  ['tmpfs', ['size', 'rw']],
  ['secret', ['id', 'source', 'env', 'required', 'mode', 'uid', 'gid', 'ro']],
]);
const OTHER_NAMES = new Map([
  ['dst', 'target'],
  ['destination', 'target'],
  ['src', 'source'],
  ['readwrite', 'rw'],
  ['readonly', 'ro'],
]);

type Options = ReadonlyMap<string, string>;

export interface MountSources {
  secrets: ReadonlyMap<string, Buffer>;
  findOrigin(from: string | undefined, isChosenByImage: boolean): Promise<CopyOrigin>;
}

export interface PlannedMounts extends Required<Pick<RunAction, 'mounts' | 'secretEnv' | 'secrets'>> {
  /** They put what is to be bound on the disk, and so in the cache's key. */
  copies: CopyAction[];
}

function optionsOf(mount: string): Options {
  return new Map(
    mount.split(',').map((option): [string, string] => {
      const [name = '', value = 'true'] = option.split(/=(.*)/s, 2);
      return [OTHER_NAMES.get(name.toLowerCase()) ?? name.toLowerCase(), value];
    }),
  );
}

/** `unaided` is each value as it would be without the variables of a base image. */
export async function planMounts(
  line: Line,
  { written, unaided }: Record<'written' | 'unaided', readonly string[]>,
  sources: MountSources,
): Promise<PlannedMounts> {
  const secrets = new Map<string, Buffer>();
  const planned: PlannedMounts = { mounts: [], secretEnv: {}, secrets, copies: [] };
  for (const [at, options] of written.map(optionsOf).entries()) {
    const type = options.get('type') ?? 'bind';
    const known = KNOWN_OPTIONS.get(type);
    if (!known) throw cannotHonour(`RUN --mount=type=${type}`, 'Use bind, cache, tmpfs or secret.');
    const unknown = [...options.keys()].find((name) => !['type', 'target', ...known].includes(name));
    // A cache starts empty, so most of its options mean nothing here.
    if (unknown !== undefined && type !== 'cache')
      throw badDockerfile(
        `A ${type} mount has no option "${shortened(unknown)}".`,
        `It takes target, ${known.join(', ')}.`,
      );
    const path = options.get('target');
    if (type === 'secret') {
      const id = options.get('source') ?? options.get('id') ?? posix.basename(path ?? '');
      const [content, variable] = [findSecret(id, options, line, sources), options.get('env')];
      if (!content) continue;
      secrets.set(id, content);
      if (variable !== undefined) planned.secretEnv[variable] = id;
      if (variable === undefined || path)
        planned.mounts.push({
          kind: 'secret',
          id,
          path: path || `/run/secrets/${posix.basename(id)}`,
          ...ownershipOf(options, '400'),
        });
    } else if (!path) throw badDockerfile(`A ${type} mount needs a target.`);
    else if (type === 'bind') {
      const [source, from] = [`/.snapyard-bound-${at}`, options.get('from')];
      const origin = await sources.findOrigin(from, from !== optionsOf(unaided[at] ?? '').get('from'));
      planned.copies.push({
        kind: 'copy',
        from: origin,
        sources: [{ kind: 'path', path: options.get('source') ?? '.' }],
        destination: source,
        keepsTop: true,
      });
      planned.mounts.push({
        kind: 'bind',
        path,
        source,
        readOnly: options.get('rw') !== 'true' && options.get('ro') !== 'false',
      });
    } else planned.mounts.push(emptyFolder(type, path, options, line));
  }
  return planned;
}

function emptyFolder(type: string, path: string, options: Options, line: Line): RunMount {
  const size = options.get('size');
  if (type === 'tmpfs') return { kind: 'tmpfs', path, sizeBytes: size === undefined ? undefined : parseSize(size) };
  if (options.has('from')) warnOfSkip(line, '--mount=from', 'a cache starts empty');
  return { kind: 'cache', path, ...ownershipOf(options, '755') };
}

/** As in Docker, one that is not given is left out unless it is required. */
function findSecret(id: string, options: Options, line: Line, { secrets }: MountSources): Buffer | undefined {
  if (line.isFromImage) throw reachesOutside('a secret');
  if (id === '') throw badDockerfile('A secret mount needs an id or a target.');
  if (secrets.has(id) || options.get('required') !== 'true') return secrets.get(id);
  throw badInput(
    'bad-secret',
    `The secret ${JSON.stringify(shortened(id))} is required.`,
    'Give it with --secret id=ID,src=FILE.',
  );
}

function ownershipOf(options: Options, usualMode: string): Record<'mode' | 'uid' | 'gid', number> {
  const [mode, uid, gid] = [options.get('mode') ?? usualMode, options.get('uid') ?? '0', options.get('gid') ?? '0'];
  if (!/^0*[0-7]{1,4} \d{1,9} \d{1,9}$/.test(`${mode} ${uid} ${gid}`))
    throw badDockerfile('A mount takes its mode, uid and gid as numbers.');
  return { mode: Number.parseInt(mode, 8), uid: Number(uid), gid: Number(gid) };
}
