// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a shell's variables
// The SDKs run everything in a login shell, and /etc/profile on Debian and others then sets PATH anew.

const USUAL_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const SYSTEM_FOLDERS = `${USUAL_PATH}:/usr/local/games:/usr/games`;

/**
 * Puts `$_path` in the place of the system's folders. What profiles put before or after those, as conda does, stays
 * there. It starts no process, and is one line, so that what follows it keeps its line numbers.
 */
export const RESTORE_PATH = [
  '_rest=$PATH: _before= _after= _past=',
  'while [ -n "$_rest" ]; do _next=${_rest%%:*} _rest=${_rest#*:}',
  `case :$_path:${SYSTEM_FOLDERS}: in *:"$_next":*) _past=1;; *) if [ -n "$_past" ]`,
  'then _after=$_after:$_next; else _before=$_before$_next:; fi;; esac; done',
  'export PATH="$_before$_path$_after"; unset _path _rest _before _after _past _next; ',
].join('; ');

export const shellQuoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

export interface ShellCall {
  argv: string[];
  env: Record<string, string>;
}

/** A command or a terminal as the SDKs ask for it, made to keep its PATH. Any other call stays as it is. */
export function keepingPath({ argv, env }: ShellCall): ShellCall {
  const [[program = '', first, second, line], { PATH }] = [argv, env];
  if (!PATH || PATH === USUAL_PATH || !/(^|\/)(ba)?sh$/.test(program)) return { argv, env };
  // Nothing has expanded a `$PATH` that the caller wrote.
  const restore = `_path=${shellQuoted(PATH.replaceAll(/\$(PATH\b|\{PATH\})/g, USUAL_PATH))}; ${RESTORE_PATH}`;
  // Not as arguments, which profiles would see.
  const running = (text: string): ShellCall => ({ argv: [program, '-l', '-c', restore + text], env });
  if (argv.length === 4 && first === '-l' && second === '-c') return running(line ?? '');
  if (argv.length !== 3 || first !== '-i' || second !== '-l') return { argv, env };
  if (!program.endsWith('bash')) return running('exec "$0" -i');
  // This runs after the profiles, and before the first prompt. They may have added to PROMPT_COMMAND.
  return {
    argv,
    env: {
      ...env,
      SNAPYARD_PATH: `${restore}unset SNAPYARD_PATH`,
      PROMPT_COMMAND: `eval "\${SNAPYARD_PATH-}"${env.PROMPT_COMMAND ? `; ${env.PROMPT_COMMAND}` : ''}`,
    },
  };
}

/** The arguments that `keepingPath` was given. */
export function argumentsAsAsked(argv: readonly string[]): readonly string[] {
  const [, , , line = ''] = argv;
  const at = line.startsWith('_path=') ? line.indexOf(RESTORE_PATH) : -1;
  return at < 0 ? argv.slice(1) : ['-l', '-c', line.slice(at + RESTORE_PATH.length)];
}
