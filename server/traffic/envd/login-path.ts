// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are a shell's variables
// The SDKs run everything in a login shell, and /etc/profile on Debian and others then sets PATH anew.

const USUAL_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const SYSTEM_FOLDERS = [...USUAL_PATH.split(':'), '/usr/local/games', '/usr/games'];

/**
 * Puts the PATH in `$2` in the place of the system's folders. What profiles put before or after those, as conda does,
 * stays there. It starts no process.
 */
export const RESTORE_PATH = [
  'case :$PATH: in *:"$2":*) ;; *)',
  '_rest=$PATH: _before= _after= _past=',
  'while [ -n "$_rest" ]; do _next=${_rest%%:*} _rest=${_rest#*:}',
  `case $_past:$_next in ${SYSTEM_FOLDERS.map((folder) => `*:${folder}`).join('|')}) _past=1;;`,
  ':*) _before=$_before$_next:;; *) _after=$_after:$_next;; esac; done',
  'export PATH="$_before$2$_after"; unset _rest _before _after _past _next;; esac',
].join('\n');

/** Goes before a line for `sh -l -c`, which is then given its own name, `RESTORE_PATH` and the PATH. */
export const LINE_PREFIX = 'eval "$1"; set --; ';

export const shellQuoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;

export interface ShellCall {
  argv: string[];
  env: Record<string, string>;
}

/** A command or a terminal as the SDKs ask for it, made to keep its PATH. Any other call stays as it is. */
export function keepingPath({ argv, env }: ShellCall): ShellCall {
  const [[program = '', first, second, line], { PATH }] = [argv, env];
  if (!PATH || PATH === USUAL_PATH || !/(^|\/)(ba)?sh$/.test(program)) return { argv, env };
  const running = (text: string): ShellCall => ({
    argv: [program, '-l', '-c', LINE_PREFIX + text, program, RESTORE_PATH, PATH],
    env,
  });
  if (argv.length === 4 && first === '-l' && second === '-c') return running(line ?? '');
  if (argv.length !== 3 || first !== '-i' || second !== '-l') return { argv, env };
  if (!program.endsWith('bash')) return running('exec "$0" -i');
  // This runs after the profiles, and before the first prompt. They may have added to PROMPT_COMMAND.
  const once = `set -- '' ${shellQuoted(PATH)}\n${RESTORE_PATH}\nset --; unset SNAPYARD_PATH`;
  return {
    argv,
    env: {
      ...env,
      SNAPYARD_PATH: once,
      PROMPT_COMMAND: `eval "\${SNAPYARD_PATH-}"${env.PROMPT_COMMAND ? `; ${env.PROMPT_COMMAND}` : ''}`,
    },
  };
}

/** The arguments that `keepingPath` was given. */
export function argumentsAsAsked(argv: readonly string[]): readonly string[] {
  const [, , , line = '', , script] = argv;
  return script === RESTORE_PATH ? ['-l', '-c', line.slice(LINE_PREFIX.length)] : argv.slice(1);
}
