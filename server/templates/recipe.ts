// Turns the steps that an E2B SDK sends into the builder's.

import { posix } from 'node:path';
import type { Base, BuildRequest, Step } from '../../builder/index.js';
import { badInput, type Reference, shortened } from '../../core/index.js';
import { unsupported } from '../http/failures.js';
import type { BuildRecipe, BuildStep } from '../routes/template-routes.js';
import { RESTORE_PATH, shellQuoted } from '../traffic/envd/login-path.js';

const DEFAULT_USER = 'user';
const MAX_LABEL_LENGTH = 200;
/** E2B runs each line in a login bash. An image without bash gets its own shell. */
const IN_LOGIN_SHELL = [
  '[ -x /bin/bash ] && set -- /bin/bash || set -- /bin/sh',
  `export _path="$PATH"; exec "$1" -l -c ${shellQuoted(RESTORE_PATH)}"$0"`,
].join('; ');

export interface RecipeSources {
  referenceOf(template: string): Reference;
  findUpload(hash: string): Promise<string | undefined>;
}

export interface Plan
  extends Pick<BuildRequest, 'from' | 'boot' | 'isForThisCpu' | 'startCommand' | 'readyCommand' | 'noCache'> {
  /** How many steps come before the caller's first. */
  addedSteps: number;
}

export async function planRecipe(recipe: BuildRecipe, sources: RecipeSources): Promise<Plan> {
  const { fromImage, fromTemplate, steps: written = [] } = recipe;
  const base = baseOf(recipe, sources);
  // As on E2B, an image's own user and working directory give way to `user` and its home.
  const steps: Step[] =
    base.kind === 'template'
      ? []
      : [
          { kind: 'user', user: DEFAULT_USER, creates: true, label: '' },
          { kind: 'workdir', path: posix.join('/home', DEFAULT_USER), label: '' },
        ];
  const addedSteps = steps.length;
  for (const [index, step] of written.entries()) {
    const label = `[${index + 1}/${written.length}] ${labelOf(step)}`;
    steps.push({ ...(await stepOf(step, label, sources)), label, force: step.force });
  }
  const variables = steps.flatMap((step) => (step.kind === 'env' ? step.variables : []));
  return {
    from: { stages: [{ label: shortened(`FROM ${fromImage || fromTemplate}`), base, steps }] },
    // With nothing to leave running, a blank serves as well as memory of its own.
    boot: Boolean(recipe.startCmd || recipe.readyCmd),
    isForThisCpu: true,
    startCommand: recipe.startCmd ? shellLineOf(recipe.startCmd, variables) : undefined,
    readyCommand: recipe.readyCmd ? shellLineOf(recipe.readyCmd, variables) : undefined,
    noCache: recipe.force,
    addedSteps,
  };
}

function baseOf({ fromImage, fromTemplate, fromImageRegistry }: BuildRecipe, sources: RecipeSources): Base {
  if (fromTemplate && !fromImage) return { kind: 'template', reference: sources.referenceOf(fromTemplate) };
  if (fromTemplate || !fromImage)
    throw badInput('bad-base', 'A build has one base.', 'Give fromImage or fromTemplate.');
  if (!fromImageRegistry) return { kind: 'image', image: fromImage };
  const { type, username = '', password = '' } = fromImageRegistry;
  if (type !== 'registry') throw unsupported(`registry logins of the type ${JSON.stringify(type)}`);
  return { kind: 'image', image: fromImage, credentials: { username, password } };
}

/** Whoever may read the log is not shown the values of variables. */
function labelOf({ type, args = [] }: BuildStep): string {
  const shown = type === 'ENV' ? args.filter((_, at) => at % 2 === 0) : args.slice(0, type === 'COPY' ? 2 : 1);
  return `${type} ${shown.join(' ')}`.slice(0, MAX_LABEL_LENGTH);
}

async function stepOf({ type, args = [], filesHash }: BuildStep, label: string, sources: RecipeSources): Promise<Step> {
  const refuse = (need: string): Error => badInput('bad-step', `${label}: the step needs ${need}.`, 'Correct it.');
  const [first, second, owner, mode] = args;
  if (!first) throw refuse('an argument');
  switch (type) {
    case 'RUN':
      return { label, kind: 'run', command: ['/bin/sh', '-c', IN_LOGIN_SHELL, first], user: second || undefined };
    case 'WORKDIR':
      return { label, kind: 'workdir', path: first };
    case 'USER':
      return { label, kind: 'user', user: first, creates: true };
    case 'ENV': {
      if (args.length % 2 !== 0) throw refuse('a value for each name');
      const variables = args.flatMap(
        (name, at): Array<[string, string]> => (at % 2 ? [] : [[name, args[at + 1] ?? '']]),
      );
      return { label, kind: 'env', variables, expands: true, buildOnly: true, kept: ['PATH'] };
    }
    case 'COPY': {
      if (!second) throw refuse('a destination');
      const path = filesHash && (await sources.findUpload(filesHash));
      if (!path) throw refuse('its files to be uploaded first');
      const folder = folderOfPattern(first);
      return {
        label,
        kind: 'copy',
        from: { kind: 'archive', path },
        sources: [{ kind: 'path', path: folder ?? first }],
        destination: second,
        owner: owner || undefined,
        ownedByUser: true,
        mode: mode || undefined,
      };
    }
  }
}

/** The SDK has applied the pattern, and uploads only its matches. E2B copies all that lies under its fixed start. */
function folderOfPattern(source: string): string | undefined {
  const names = source.split('/');
  const patternAt = names.findIndex((name) => /[*?[{]/.test(name));
  return patternAt < 0 ? undefined : ['.', ...names.slice(0, patternAt)].join('/');
}

/** The template keeps no variable of the build but PATH, so a start or ready command is given them itself. */
function shellLineOf(line: string, variables: ReadonlyArray<[string, string]>): string {
  const expanding = (value: string): string =>
    value
      .split(/(\$\w+|\$\{\w+\})/)
      .map((piece, at) => (at % 2 ? `"${piece}"` : shellQuoted(piece)))
      .join('');
  const exports = variables
    .filter(([name]) => /^[a-z_]\w*$/i.test(name) && name !== 'PATH')
    .map(([name, value]) => `export ${name}=${expanding(value)}; `);
  return `${exports.join('')}exec /bin/sh -c ${shellQuoted(IN_LOGIN_SHELL)} ${shellQuoted(line)}`;
}
