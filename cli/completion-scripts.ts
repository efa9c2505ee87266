import type { Command } from 'commander';

interface Choices {
  /** The words that lead here, such as `sandbox create`. */
  path: string[];
  commands: Command[];
  flags: Array<{ long: string; description: string; takesValue: boolean }>;
}

function* choicesUnder(command: Command, path: string[] = []): Generator<Choices> {
  const flags = command
    .createHelp()
    .visibleOptions(command)
    .flatMap(({ long, description, required }) => (long ? [{ long, description, takesValue: required }] : []));
  yield { path, commands: [...command.commands], flags };
  for (const child of command.commands) yield* choicesUnder(child, [...path, child.name()]);
}

function bash(program: Command): string {
  const all = [...choicesUnder(program)];
  const cases = all.map(({ path, commands, flags }) => {
    const [names, longs] = [commands.map((command) => command.name()), flags.map(({ long }) => long)];
    return `    '${path.join(' ')}') commands='${names.join(' ')}' flags='${longs.join(' ')}' ;;`;
  });
  const paths = all.slice(1).map(({ path }) => `'${path.join(' ')}'`);
  return `_snapyard() {
  local current=\${COMP_WORDS[COMP_CWORD]} place='' word next commands flags
  for word in "\${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    next="\${place:+$place }$word"
    case $next in ${paths.join('|')}) place=$next ;; esac
  done
  case $place in
${cases.join('\n')}
  esac
  if [[ $current == -* ]]; then commands="$flags ${program.options.map(({ long }) => long).join(' ')}"; fi
  COMPREPLY=($(compgen -W "$commands" -- "$current"))
}
complete -o default -F _snapyard snapyard`;
}

function zsh(program: Command): string {
  return `autoload -U +X bashcompinit && bashcompinit\n${bash(program).replace('1:COMP_CWORD-1}', '1:$((COMP_CWORD-1))}')}`;
}

function fish(program: Command): string {
  const quoted = (text: string): string => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const lines = [...choicesUnder(program)].flatMap(({ path, commands, flags }) => {
    const names = commands.map((command) => command.name());
    const seen = path.map((word) => `__fish_seen_subcommand_from ${word}`);
    const when = (conditions: string[]): string =>
      `complete -c snapyard -n ${quoted(conditions.join('; and ') || 'true')}`;
    const choosing = when([...seen, `not __fish_seen_subcommand_from ${names.join(' ')}`]);
    return [
      ...commands.map((command) => `${choosing} -f -a ${command.name()} -d ${quoted(command.description())}`),
      ...flags.map(
        ({ long, description, takesValue }) =>
          `${when(seen)} -l ${long.slice(2)}${takesValue ? ' -r' : ''} -d ${quoted(description)}`,
      ),
    ];
  });
  return lines.join('\n');
}

export const COMPLETION_SCRIPTS: Record<string, (program: Command) => string> = { bash, zsh, fish };
