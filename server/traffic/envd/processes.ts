// The service process.Process.
import { constants } from 'node:os';
import { z } from 'zod';
import {
  badRequest,
  encodeEnvelope,
  FLAGS,
  jsonAs,
  textMap,
  toExitEvent,
  WAIT_FOR_OUTPUT_HEADER,
} from '../../../client/index.js';
import { atMost, notFound } from '../../../core/index.js';
import {
  type Command,
  CommandNotStarted,
  type GuestProcess,
  type ProcessControl,
  type RunningCommand,
} from '../../../runtime/index.js';
import { headerOf } from '../../http/plain-http.js';
import { type Call, type Route, withoutTilde } from './call.js';
import {
  beginStream,
  deadlineExceeded,
  endStream,
  readMessages,
  serverStream,
  timeoutMsOf,
  unary,
} from './connect-rpc.js';
import { argumentsAsAsked, keepingPath } from './login-path.js';

/** The SDKs run everything through /bin/bash, which many images lack. */
const BASH_SUBSTITUTES = ['bash', '/bin/sh', 'sh'];
/** About as many as Linux starts a program with. */
const MAX_ARGUMENTS = 200_000;
const KEEPALIVE = { event: { keepalive: {} } };

const Selector = z.union([z.object({ pid: z.uint32() }), z.object({ tag: z.string() })]);
const Selected = z.object({ process: Selector });
const Pty = z
  .object({ size: z.object({ cols: z.uint32().optional(), rows: z.uint32().optional() }).optional() })
  .transform(({ size }) => ({ columns: size?.cols || 80, rows: size?.rows || 24 }));
/** Either alphabet, padded or not, as protobuf JSON allows. Node would skip over anything else, and decode the rest. */
const Base64 = z.string().refine((text) => !/[^\w+/\r\n=-]|=[^=\r\n]/.test(text), 'expected base64');
const Input = z
  .object({ stdin: Base64.optional(), pty: Base64.optional() })
  .transform(({ stdin, pty }) => Buffer.from(stdin ?? pty ?? '', 'base64'));
const Start = z.object({
  process: z.object({
    cmd: z.string().min(1),
    args: z.array(z.string()).check(atMost(MAX_ARGUMENTS)).default([]),
    envs: textMap.default({}),
    cwd: z.string().optional(),
  }),
  pty: Pty.optional(),
  stdin: z.boolean().default(true),
  tag: z.string().optional(),
});
const StreamedInput = z.object({ start: Selected.optional(), data: z.object({ input: Input }).optional() });

/** What a listing needs beyond the agent's own record. It is kept as the agent's tag, and so in snapshots. */
const Label = z.object({
  version: z.literal(1),
  tag: z.string().optional(),
  cmd: z.string(),
  cwd: z.string().optional(),
  envNames: z.array(z.string()).check(atMost(Infinity)),
});

/** A process that envd did not start, such as a template's start command, has no label. */
function labelOf({ tag, argv, cwd }: RunningCommand): z.output<typeof Label> {
  return jsonAs(Label, tag) ?? { version: 1, cmd: argv[0] ?? '', cwd: cwd || undefined, envNames: [] };
}

async function select(call: Call, selector: z.output<typeof Selector>): Promise<ProcessControl> {
  const { agent } = call.sandbox;
  if ('pid' in selector) return agent.process(selector.pid);
  const found = (await agent.listProcesses()).find((running) => labelOf(running).tag === selector.tag);
  if (found) return agent.process(found.pid);
  throw notFound('no-such-process', `No process has the tag ${JSON.stringify(selector.tag)}.`, 'List the processes.');
}

async function start(message: z.output<typeof Start>, call: Call): Promise<GuestProcess> {
  const { cmd, args, envs, cwd } = message.process;
  const label: z.output<typeof Label> = { version: 1, tag: message.tag, cmd, cwd, envNames: Object.keys(envs) };
  const env = { ...call.sandbox.defaults.env, ...envs };
  const command: Omit<Command, 'argv'> = {
    cwd: withoutTilde(call, cwd),
    user: call.user,
    login: true,
    stdin: message.stdin,
    terminal: message.pty,
    waitForOutput: !message.pty && headerOf(call.request, WAIT_FOR_OUTPUT_HEADER) !== 'false',
    timeoutMs: timeoutMsOf(call.request),
    tag: JSON.stringify(label),
  };
  let firstFailure: unknown;
  for (const program of cmd === '/bin/bash' ? [cmd, ...BASH_SUBSTITUTES] : [cmd]) {
    try {
      return await call.sandbox.agent.spawn(
        { ...command, ...keepingPath({ argv: [program, ...args], env }) },
        call.signal,
      );
    } catch (error) {
      if (!(error instanceof CommandNotStarted && error.status === 127)) throw error;
      firstFailure ??= error;
    }
  }
  throw firstFailure;
}

async function* eventsOf(watched: GuestProcess, failsOnTimeout: boolean): AsyncGenerator<object> {
  try {
    yield { event: { start: { pid: watched.pid } } };
    for await (const { stream, data } of watched.output()) {
      yield { event: { data: { [stream === 'terminal' ? 'pty' : stream]: data.toString('base64') } } };
    }
    const exit = await watched.wait();
    if (exit.timedOut && failsOnTimeout) throw deadlineExceeded();
    yield { event: { end: toExitEvent(exit) } };
  } finally {
    watched.detach();
  }
}

function describe(running: RunningCommand): object {
  const { tag, cmd, cwd, envNames } = labelOf(running);
  const envs = Object.fromEntries(envNames.map((name) => [name, String(running.env?.[name] ?? '')]));
  return { pid: running.pid, tag, config: { cmd, args: argumentsAsAsked(running.argv), envs, cwd } };
}

function isSignalName(name: string): name is NodeJS.Signals {
  return Object.hasOwn(constants.signals, name);
}

/** The schema names only SIGTERM and SIGKILL. Every other signal is taken too, by the same kind of name or by number. */
function signalNamed(signal: string | number): NodeJS.Signals {
  const byNumber = Object.entries(constants.signals).find(([, number]) => number === signal)?.[0];
  const name = byNumber ?? String(signal).replace(/^SIGNAL_/, '');
  if (isSignalName(name)) return name;
  throw badRequest(`There is no signal ${signal}.`);
}

async function streamInput(call: Call): Promise<void> {
  let target: ProcessControl | undefined;
  for await (const message of readMessages(StreamedInput, call)) {
    if (message.start) target = await select(call, message.start.process);
    if (message.data && !target) throw badRequest('Input came before a process was named.');
    if (message.data) await target?.write(message.data.input, call.signal);
  }
  beginStream(call.response);
  call.response.write(encodeEnvelope(FLAGS.message, {}));
  endStream(call.response);
}

/** A method that acts on one process and answers with an empty message. */
function control<Schema extends z.ZodType<z.output<typeof Selected>>>(
  schema: Schema,
  act: (target: ProcessControl, message: z.output<Schema>, call: Call) => Promise<void>,
): Route {
  return unary(schema, async (message, call) => {
    await act(await select(call, message.process), message, call);
    return {};
  });
}

export const PROCESS_ROUTES: Record<string, Route> = {
  'POST /process.Process/Start': serverStream(Start, KEEPALIVE, async function* (message, call) {
    yield* eventsOf(await start(message, call), true);
  }),
  'POST /process.Process/Connect': serverStream(Selected, KEEPALIVE, async function* (message, call) {
    const { pid } = await select(call, message.process);
    yield* eventsOf(await call.sandbox.agent.attach(pid, call.signal), false);
  }),
  'POST /process.Process/List': unary(z.object({}), async (_, call) => ({
    processes: (await call.sandbox.agent.listProcesses()).map(describe),
  })),
  'POST /process.Process/StreamInput': streamInput,
  'POST /process.Process/SendInput': control(Selected.extend({ input: Input }), (target, { input }, { signal }) =>
    target.write(input, signal),
  ),
  'POST /process.Process/CloseStdin': control(Selected, (target) => target.closeStdin()),
  'POST /process.Process/SendSignal': control(
    Selected.extend({ signal: z.union([z.string(), z.number()]) }),
    (target, { signal }) => target.kill(signalNamed(signal)),
  ),
  'POST /process.Process/Update': control(Selected.extend({ pty: Pty.optional() }), async (target, { pty }) => {
    if (pty) await target.resize(pty);
  }),
};
