import { badDockerfile, parseExecForm, parsePairs, splitWords, type Variables } from '../../formats/index.js';
import { shellOf } from '../recipe/image-settings.js';
import type { Action, PortRange } from '../recipe/recipe.js';
import type { StageSettings } from '../recipe/stage-settings.js';
import { type Line, readFlags } from './flags.js';

export interface Scope {
  settings: StageSettings;
  buildArgs: Variables;
  /** Those declared before the first FROM. */
  globalArgs: Variables;
  /** Whether this stage has had a CMD. */
  hasCommand: boolean;
}

/** Each name that an ARG declares, with its value, if it gets one. */
export function declaredArguments(
  line: Line,
  scope: Pick<Scope, 'buildArgs' | 'globalArgs'>,
): Array<[string, string | undefined]> {
  return splitWords(line.text, line.escapeCharacter).map((word) => {
    const [name = '', written] = word.split(/=(.*)/s, 2);
    if (name === '') throw badDockerfile('ARG has no name before "=".');
    return [
      name,
      scope.buildArgs.get(name) ?? (written === undefined ? scope.globalArgs.get(name) : line.expand(written)),
    ];
  });
}

const pairsOf = ({ text, escapeCharacter, expand }: Line): Array<[string, string]> =>
  parsePairs(text, escapeCharacter).map(([key, value]) => [expand(key), expand(value)]);

const programOf = ({ text }: Line, { settings }: Scope): string[] =>
  parseExecForm(text) ?? [...shellOf(settings.image), text];

function portsOf({ text, expand }: Line): PortRange[] {
  return text
    .split(/\s+/)
    .flatMap((word) => expand(word).split(/\s+/))
    .filter(Boolean)
    .map((port) => {
      const [, first, last = first, protocol = 'tcp'] =
        /^(?:.*:)?(\d+)(?:-(\d+))?(?:\/(tcp|udp|sctp))?$/.exec(port.toLowerCase()) ?? [];
      const [low, high] = [Number(first), Number(last)];
      if (!(low <= high && high <= 0xffff))
        throw badDockerfile(`${port} is not a port.`, 'Write one like 8080 or 53/udp.');
      return { first: low, last: high, protocol };
    });
}

const ACTIONS: Record<string, (line: Line, scope: Scope) => Action> = {
  ENV: (line) => ({ kind: 'env', variables: pairsOf(line) }),
  ARG(line, scope): Action {
    // What ENV has set wins over an ARG of the same name.
    const variables = declaredArguments(line, scope).flatMap(
      ([name, value]): Array<[string, string]> =>
        value === undefined || scope.settings.keepsVariable(name) ? [] : [[name, value]],
    );
    return { kind: 'env', variables, buildOnly: true };
  },
  LABEL: (line) => ({ kind: 'settings', labels: Object.fromEntries(pairsOf(line)) }),
  WORKDIR: ({ text, expand }) => ({ kind: 'workdir', path: expand(text) }),
  USER: ({ text, expand }) => ({ kind: 'user', user: expand(text) }),
  EXPOSE: (line) => ({ kind: 'expose', ports: portsOf(line) }),
  CMD: (line, scope) => ({ kind: 'settings', image: { cmd: programOf(line, scope) } }),
  // The base's CMD was meant for the base's entry point.
  ENTRYPOINT: (line, scope) => ({
    kind: 'settings',
    image: { entrypoint: programOf(line, scope), ...(!scope.hasCommand && { cmd: undefined }) },
  }),
  SHELL({ text }): Action {
    const shell = parseExecForm(text);
    if (!shell?.length) throw badDockerfile('SHELL takes a JSON array.', 'Write one like ["/bin/bash", "-c"].');
    return { kind: 'settings', image: { shell } };
  },
};

export const SETTING_KEYWORDS: readonly string[] = Object.keys(ACTIONS);

export function settingAction(line: Line, scope: Scope): Action {
  readFlags(line, []);
  const action = ACTIONS[line.keyword];
  if (!action) throw badDockerfile(`${line.keyword} cannot stand here.`);
  return action(line, scope);
}
