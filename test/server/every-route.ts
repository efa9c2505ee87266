// A scheduler, a gateway and a node with one sandbox, as real processes, and a way to send to each of their routes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { setTimeout as delay } from 'node:timers/promises';
import fc from 'fast-check';
import { z } from 'zod';
import { encodeEnvelope, MAX_MESSAGE_BYTES, STREAM_CONTENT_TYPE } from '../../client/index.js';
import { CALL_PREFIX, NODE_CALLS, SCHEDULER_CALLS } from '../../cluster/protocol.js';
import { ClusterSecret, VOUCHER_HEADER } from '../../cluster/secret.js';
import { Cleanup, joinChunks, KiB, MiB, openHttp, present, responseTo } from '../../core/index.js';
import { ClusterKey } from '../../p2p/index.js';
import { commandLine, PROGRAM } from '../support/cli.js';
import { exampleOf, type Filling, filled, fillings, holesIn, type Schema } from './costly-requests.js';
import { readDocument } from './openapi.js';

export const SECRET = 'the secret of these members';
const KEY = `e2b_${'ef'.repeat(20)}`;
const MAX_CALL_BYTES = 32 * MiB;
const MAX_URL_BYTES = 15 * KiB;

export interface Answer {
  status: number;
  text: string;
}

export interface Route {
  name: string;
  /** Sends one of its costly requests. */
  requests: fc.Arbitrary<{ send(): Promise<Answer>; toString(): string }>;
}

export async function send(url: string, method: string, headers: Record<string, string>, body?: Buffer) {
  const length = body && { 'content-length': body.length };
  const request = openHttp(new URL(url), { method, headers: { ...headers, ...length }, agent: false });
  // Kept alive, a server reads the rest of a body that it has refused, and does not reset the connection.
  const response = await responseTo(request.setHeader('connection', 'keep-alive').end(body));
  const bytes = await joinChunks(response).finally(() => request.destroy());
  return { status: response.statusCode ?? 0, text: bytes.toString(), bytes };
}

function routeOf<Place>(
  name: string,
  places: Place[],
  sendTo: (place: Place, filling: Filling) => Promise<Answer>,
): Route {
  const requests = fc.tuple(fc.constantFrom(...places), fillings).map(([place, filling]) => ({
    send: () => sendTo(place, filling),
    toString: () => `${name} ${JSON.stringify(place)} ${JSON.stringify(filling)}`,
  }));
  return { name, requests };
}

function longText({ unit }: Filling): string {
  const encoded = encodeURIComponent(unit);
  return encoded.repeat(MAX_URL_BYTES / encoded.length);
}

/** `wrapper` is a command that runs each member, such as prlimit. Disposing of the result stops them. */
export async function startMembers(home: string, variables: Record<string, string>, wrapper: string[] = []) {
  await using cleanup = new Cleanup();
  const shared = { SNAPYARD_CLUSTER_SECRET: SECRET, SNAPYARD_API_KEY: KEY, SNAPYARD_WARM_POOL: '0', ...variables };
  async function start(...args: string[]) {
    const [program = '', ...rest] = [...wrapper, process.execPath, PROGRAM, ...args, '--listen', '127.0.0.1:0'];
    const child = spawn(program, rest, { env: commandLine(home, shared).env, timeout: 900_000, killSignal: 'SIGKILL' });
    const closed = once(child, 'close');
    let log = '';
    child.stderr.on('data', (chunk) => {
      log += chunk;
    });
    const stop = async () => {
      child.kill('SIGTERM');
      return (await closed)[0];
    };
    cleanup.defer(stop);
    const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), closed]);
    const url = /http:\S+/.exec(String(line))?.[0];
    if (!url) throw new Error(`${args[0]} did not start: ${log}`);
    const call = async (method: string, path: string, body?: unknown) => {
      const { status, text } = await send(
        url + path,
        method,
        { 'x-api-key': KEY },
        body ? Buffer.from(JSON.stringify(body)) : undefined,
      );
      return { status, body: text && JSON.parse(text) };
    };
    return { url, pid: present(child.pid), call, stop, log: () => log };
  }
  const scheduler = await start('scheduler');
  const [node, gateway] = await Promise.all([
    start('serve', '--node-id', 'node', '--schedulers', scheduler.url),
    start('gateway', '--schedulers', scheduler.url),
  ]);
  const { status, body: sandbox } = await node.call('POST', '/v2/sandboxes', { templateID: 'base', timeout: 3600 });
  if (status !== 201) throw new Error(sandbox.message);
  while ((await gateway.call('GET', '/health')).status !== 200) await delay(100);
  const envdHeaders: Record<string, string> = {
    'e2b-sandbox-id': sandbox.sandboxID,
    'x-access-token': sandbox.envdAccessToken,
  };
  const owned = cleanup.move();
  const sandboxId: string = sandbox.sandboxID;
  return {
    scheduler,
    node,
    gateway,
    key: KEY,
    sandboxId,
    envdHeaders,
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}

export type Members = Awaited<ReturnType<typeof startMembers>>;

/** Every route of a server's OpenAPI document that takes anything. Only the one for network rules finds its sandbox. */
export async function apiRoutes({ sandboxId }: Members, server: Members['node']): Promise<Route[]> {
  const { operations, schemas } = await readDocument(server);
  const known = { filesHash: '0'.repeat(64), autoResume: { enabled: false }, image: '' };
  return operations.flatMap(({ method, path, parameters = [], requestBody }) => {
    const schema = requestBody?.content['application/json']?.schema;
    const example = schema && exampleOf(schema, known, schemas);
    const inUrl = parameters.filter((each) => each.in !== 'header');
    const places = [
      ...inUrl.map(({ name }) => ({ name, example })),
      ...(schema ? holesIn(example).map((holed) => ({ name: undefined, example: holed })) : []),
    ];
    if (places.length === 0) return [];
    return routeOf(`${method} ${path}`, places, (place, filling) => {
      const usual = (name: string) => (name === 'sandboxID' && path.endsWith('/network') ? sandboxId : 'absent');
      const textOf = (name: string) => (name === place.name ? longText(filling) : usual(name));
      const query = inUrl.filter((each) => each.in === 'query' && (each.required || each.name === place.name));
      const target = `${path.replace(/\{(\w+)\}/g, (_, name) => textOf(name))}?${query.map(({ name }) => `${name}=${textOf(name)}`).join('&')}`;
      const plain = schema && Buffer.from(JSON.stringify(example));
      return send(
        server.url + target,
        method,
        { 'x-api-key': KEY },
        place.name ? plain : filled(place.example, filling, MiB),
      );
    });
  });
}

const SELECTED = { process: { tag: 'absent' } };
const PTY = { size: { cols: 1, rows: 1 } };
const AT = { path: '/absent/file' };
const ENVD_STREAMS = {
  'process.Process/Start': { process: { cmd: 'true', args: ['a'], envs: { a: 'a' }, cwd: '/' }, tag: 'a' },
  'process.Process/Connect': SELECTED,
  'process.Process/StreamInput': { start: SELECTED, data: { input: { stdin: '' } } },
  'filesystem.Filesystem/WatchDir': AT,
  'snapyard/tree?path=/tmp/copy': { type: 'symlink', name: 'a', depth: 0, mode: 0, modifiedMs: 0, target: 'a' },
};
const ENVD_CALLS = {
  'process.Process/List': {},
  'process.Process/SendInput': { ...SELECTED, input: { stdin: '' } },
  'process.Process/CloseStdin': SELECTED,
  'process.Process/SendSignal': { ...SELECTED, signal: 9 },
  'process.Process/Update': { ...SELECTED, pty: PTY },
  'filesystem.Filesystem/Stat': AT,
  'filesystem.Filesystem/ListDir': { ...AT, depth: 1 },
  'filesystem.Filesystem/MakeDir': { path: '/tmp' },
  'filesystem.Filesystem/Move': { source: '/absent', destination: '/absent too' },
  'filesystem.Filesystem/Remove': AT,
  'filesystem.Filesystem/CreateWatcher': AT,
  'filesystem.Filesystem/GetWatcherEvents': { watcherId: 'absent' },
  'filesystem.Filesystem/RemoveWatcher': { watcherId: 'absent' },
};

/** `body` is one message. A stream that is valid ends at its timeout. */
export function callEnvd({ envdHeaders }: Members, url: string, method: string, body: Buffer) {
  const isStream = method in ENVD_STREAMS;
  const type = isStream ? STREAM_CONTENT_TYPE : 'application/json';
  const headers = { ...envdHeaders, 'content-type': type, 'connect-timeout-ms': '2000' };
  return send(`${url}/${method}`, 'POST', headers, isStream ? encodeEnvelope(0, body) : body);
}

export function envdRoutes(members: Members, url: string): Route[] {
  const methods = Object.entries({ ...ENVD_STREAMS, ...ENVD_CALLS }).map(([method, example]) =>
    routeOf(method, holesIn(example), (holed, filling) =>
      callEnvd(members, url, method, filled(holed, filling, MAX_MESSAGE_BYTES)),
    ),
  );
  const plain = ['GET /files', 'POST /files', 'GET /snapyard/tree'].map((route) =>
    routeOf(route, ['path', 'username', 'signature', 'signature_expiration'], (name, filling) => {
      const [method = '', path] = route.split(' ');
      const target = `${url}${path}?${name}=${longText(filling)}x&path=/proc/absent&signature=wrong`;
      return send(target, method, name.startsWith('signature') ? {} : members.envdHeaders);
    }),
  );
  return [...methods, ...plain];
}

/** The calls between members. `drain` takes what `ping` does, and would leave nothing to send to. */
export function memberRoutes({ node, scheduler }: Members, to: 'node' | 'scheduler'): Route[] {
  const secret = new ClusterSecret({ clusterSecret: SECRET });
  const key = new ClusterKey({ p2pSecret: `cluster\0${SECRET}` });
  const { drain: _drain, ...nodeCalls } = NODE_CALLS;
  const known = { url: node.url, state: 'running', startedAfter: '2020-01-01T00:00:00Z', nextToken: '' };
  return Object.values(to === 'node' ? nodeCalls : SCHEDULER_CALLS).map(({ name, request }) => {
    const schema = z.toJSONSchema(request, { io: 'input' }) as Schema;
    return routeOf(name, holesIn(exampleOf(schema, known)), async (holed, filling) => {
      const path = CALL_PREFIX + name;
      const voucher = secret.vouch('POST', path, { to: to === 'node' ? 'node' : undefined });
      const body = key.encrypt(`request ${voucher}`, filled(holed, filling, MAX_CALL_BYTES));
      const { status, bytes } = await send(
        (to === 'node' ? node : scheduler).url + path,
        'POST',
        { [VOUCHER_HEADER]: voucher },
        body,
      );
      return { status, text: String(key.decrypt(`reply ${voucher}`, bytes) ?? bytes) };
    });
  });
}
