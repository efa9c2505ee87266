import type { Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { ReadStream, WriteStream } from 'node:tty';
import { z } from 'zod';
import { badInput, Cleanup, errorCode, log, unavailable } from '../../core/index.js';
import { encodeEnvelope, FLAGS } from '../wire/envelopes.js';
import { OUT_OF_MEMORY, shellStatusOf } from '../wire/exit-event.js';
import { WAIT_FOR_OUTPUT_HEADER } from '../wire/header-names.js';
import { parseMessage } from '../wire/messages.js';
import { type EnvdAddress, envelopesOf, openRequest, responseOf } from './client.js';

const SIGNAL_TIMEOUT_MS = 2000;
/** Ends a line that has begun, and then the input. */
const TERMINAL_END_OF_INPUT = { afterLine: '\x04', insideLine: '\x04\x04' };

export interface ExecOptions {
  argv: readonly string[];
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  /** Docker's -i: what to feed the command. A terminal is put in raw mode while `tty` is set. */
  stdin?: Readable;
  /** Docker's -t: gives the command a terminal, which follows the size of `stdout`. */
  tty?: boolean;
  stdout: Writable;
  stderr: Writable;
  /** Aborting sends the command SIGINT, and throws without waiting for it. */
  signal?: AbortSignal;
}

const Event = z.object({
  event: z.object({
    start: z.object({ pid: z.number() }).optional(),
    data: z
      .object({ stdout: z.string().optional(), stderr: z.string().optional(), pty: z.string().optional() })
      .optional(),
    end: z
      .object({ exitCode: z.number().default(0), status: z.string().default(''), error: z.string().optional() })
      .optional(),
  }),
});

type Control = (method: string, message?: object, signal?: AbortSignal) => Promise<unknown>;

/** Calls on the started process. They may race with its exit, which the main stream reports, so failures give undefined. */
function controlFor(address: EnvdAddress, pid: number): Control {
  return (method, message, signal) => {
    const headers = { 'content-type': 'application/json' };
    const request = openRequest(address, { path: `/process.Process/${method}`, headers, signal });
    return responseOf(request.end(JSON.stringify({ process: { pid }, ...message }))).then(text, () => undefined);
  };
}

function ptyOf(stdout: Writable): object {
  return { size: stdout instanceof WriteStream ? { cols: stdout.columns, rows: stdout.rows } : {} };
}

async function feed(control: Control, stdin: Readable, tty: boolean, signal: AbortSignal): Promise<void> {
  const send = (bytes: Buffer): Promise<unknown> =>
    control('SendInput', { input: { [tty ? 'pty' : 'stdin']: bytes.toString('base64') } }, signal);
  let isAfterLine = true;
  for await (const chunk of stdin) {
    const bytes = Buffer.from(chunk);
    isAfterLine = bytes.at(-1) === 0x0a;
    if ((await send(bytes)) === undefined) break;
  }
  if (tty) await send(Buffer.from(TERMINAL_END_OF_INPUT[isAfterLine ? 'afterLine' : 'insideLine']));
  else await control('CloseStdin', {}, signal);
}

/** Joins the started process to the caller's input and terminal, until `cleanup` runs. */
function attachStdio(control: Control, { stdin, stdout, tty = false }: ExecOptions, cleanup: Cleanup): void {
  const ended = new AbortController();
  cleanup.defer(() => ended.abort());
  if (tty) {
    const resize = (): unknown => control('Update', { pty: ptyOf(stdout) }, ended.signal);
    stdout.on('resize', resize);
    cleanup.defer(() => stdout.off('resize', resize));
  }
  if (!stdin) return;
  // An input that is still being read would keep the program from exiting.
  cleanup.defer(() => stdin.destroy());
  if (tty && stdin instanceof ReadStream) {
    stdin.setRawMode(true);
    cleanup.defer(() => stdin.destroyed || stdin.setRawMode(false));
  }
  feed(control, stdin, tty, ended.signal).catch(() => control('CloseStdin', {}, ended.signal));
}

function writeOut(stream: Writable, base64: string | undefined): Promise<void> | undefined {
  if (base64 === undefined) return undefined;
  return new Promise((resolve, reject) =>
    stream.write(Buffer.from(base64, 'base64'), (error) => (error ? reject(error) : resolve())),
  );
}

/** Runs a command in a sandbox, as `docker exec` does, and gives its exit status. It takes over `stdin`. */
export async function execInSandbox(address: EnvdAddress, options: ExecOptions): Promise<number> {
  const { argv, user, stdin, tty, stdout, stderr, signal } = options;
  const [cmd, ...args] = argv;
  if (!cmd) throw badInput('no-command', 'No command was given.', 'Name a program after "--".');
  const envs = { ...(tty ? { TERM: 'xterm-256color' } : {}), ...options.env };
  const start = {
    process: { cmd, args, envs, cwd: options.cwd },
    pty: tty ? ptyOf(stdout) : undefined,
    stdin: stdin !== undefined,
  };
  const headers = {
    [WAIT_FOR_OUTPUT_HEADER]: 'false',
    'keepalive-ping-interval': '30',
    ...(user ? { authorization: `Basic ${Buffer.from(`${user}:`).toString('base64')}` } : {}),
  };
  const request = openRequest(address, { path: '/process.Process/Start', headers, signal });

  await using cleanup = new Cleanup();
  let control: Control | undefined;
  try {
    for await (const { body } of envelopesOf(request.end(encodeEnvelope(FLAGS.message, start)))) {
      const { event } = parseMessage(Event, body);
      if (event.end?.error?.includes(OUT_OF_MEMORY)) log.warn(`The command was killed: ${OUT_OF_MEMORY}.`);
      if (event.end) return shellStatusOf(event.end);
      if (event.start) {
        control = controlFor(address, event.start.pid);
        attachStdio(control, options, cleanup);
      }
      await writeOut(stdout, event.data?.stdout ?? event.data?.pty);
      await writeOut(stderr, event.data?.stderr);
    }
  } catch (error) {
    const farewell = signal?.aborted ? 'SIGNAL_SIGINT' : errorCode(error) === 'EPIPE' ? 'SIGNAL_SIGPIPE' : undefined;
    if (farewell) await control?.('SendSignal', { signal: farewell }, AbortSignal.timeout(SIGNAL_TIMEOUT_MS));
    signal?.throwIfAborted();
    throw error;
  }
  throw unavailable('no-exit-status', 'The sandbox gave no exit status.', 'Check that the server is snapyard.');
}
