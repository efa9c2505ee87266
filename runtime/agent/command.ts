import { badInput } from '../../core/index.js';
import { MAX_FRAME_BYTES, SPAWN_FLAGS } from './protocol.js';
import type { Field, FieldReader } from './wire.js';

/** Linux starts no command with more arguments, or more variables. */
const MAX_TEXTS = 2 ** 18;

export interface TerminalSize {
  columns: number;
  rows: number;
}

export interface Command {
  /** `argv[0]` is looked up in the command's own PATH. */
  argv: readonly string[];
  /** PATH and HOME get defaults. Nothing else is inherited. */
  env?: Readonly<Record<string, string>>;
  /** The default is `/`. */
  cwd?: string;
  /** `user` or `user:group`, as names or numbers. The default is root. */
  user?: string;
  /** Gives the command a pipe to write to. Without it, and without a terminal, its input is empty. */
  stdin?: boolean;
  terminal?: TerminalSize;
  /** Sets USER and LOGNAME, and makes the user's home the default directory and the base of a relative one. */
  login?: boolean;
  /** Holds back the exit until background children have closed the output too. */
  waitForOutput?: boolean;
  /** Kills the process group after this much guest time, watched or not. */
  timeoutMs?: number;
  /** Any text, given back by `listProcesses`. */
  tag?: string;
}

export function terminalFields({ columns, rows }: TerminalSize): Field[] {
  if ([columns, rows].every((count) => Number.isInteger(count) && count >= 1 && count <= 0xffff))
    return [columns, rows];
  throw badInput('bad-terminal-size', `A terminal cannot be ${columns} by ${rows}.`, 'Give sizes from 1 to 65535.');
}

export function commandFields(command: Command): Field[] {
  const { argv, env = {}, terminal } = command;
  if (argv.length === 0) throw badInput('no-command', 'No command was given.', 'Name a program to run.');
  const variables = Object.entries(env).map(([name, value]) => {
    if (name !== '' && !name.includes('=')) return `${name}=${value}`;
    throw badInput('bad-variable', `${JSON.stringify(name)} cannot name a variable.`, 'Give a name without "=".');
  });
  const flags =
    (command.stdin ? SPAWN_FLAGS.stdin : 0) |
    (command.waitForOutput ? SPAWN_FLAGS.waitForOutput : 0) |
    (command.login ? SPAWN_FLAGS.login : 0);
  return [
    flags,
    ...(terminal ? terminalFields(terminal) : [0, 0]),
    BigInt(Math.ceil(command.timeoutMs ?? 0)),
    command.tag ?? '',
    command.user ?? '',
    command.cwd ?? '',
    argv.length,
    ...argv,
    variables.length,
    ...variables,
  ];
}

function readTexts(fields: FieldReader): string[] {
  const texts: string[] = [];
  for (let left = fields.u32(MAX_TEXTS); left > 0; left--) texts.push(fields.text(MAX_FRAME_BYTES));
  return texts;
}

/** The inverse of `commandFields`, with every default filled in. */
export function readCommand(fields: FieldReader): Command {
  const flags = fields.u32();
  const terminal = { columns: fields.u32(0xffff), rows: fields.u32(0xffff) };
  return {
    stdin: (flags & SPAWN_FLAGS.stdin) !== 0,
    waitForOutput: (flags & SPAWN_FLAGS.waitForOutput) !== 0,
    login: (flags & SPAWN_FLAGS.login) !== 0,
    terminal: terminal.columns === 0 ? undefined : terminal,
    timeoutMs: fields.size(),
    tag: fields.text(MAX_FRAME_BYTES),
    user: fields.text(MAX_FRAME_BYTES),
    cwd: fields.text(),
    argv: readTexts(fields),
    env: Object.fromEntries(readTexts(fields).map((variable) => variable.split(/=(.*)/s, 2))),
  };
}
