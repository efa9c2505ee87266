// Three nodes, two schedulers and two gateways as real processes. Call enterOwnHost() first: the ports are fixed.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, vi } from 'vitest';
import { execInSandbox } from '../../client/index.js';
import type { testHomes } from '../runtime/test-template.js';
import { commandLine, PROGRAM } from '../support/cli.js';

export const SECRET = 'the secret of the test cluster';
export const KEY = `e2b_${'ab'.repeat(20)}`;
/** The nodes' own, so that the gateways' key opens nothing on them. */
export const NODE_KEY = `e2b_${'cd'.repeat(20)}`;
export const PATIENCE = { timeout: 90_000, interval: 100 };

const at = (port: number) => `http://127.0.0.1:${port}`;

/** A process that can be killed, and started again with the same home and port. */
export class Service {
  readonly url: string;
  log = '';
  #child: ChildProcess | undefined;

  constructor(
    readonly cli: ReturnType<typeof commandLine>,
    port: number,
    private readonly args: string[],
  ) {
    this.url = at(port);
    args.push('--listen', `127.0.0.1:${port}`);
  }

  async start() {
    const child = spawn(process.execPath, [PROGRAM, ...this.args], {
      env: this.cli.env,
      timeout: 1_200_000,
      killSignal: 'SIGKILL',
    });
    this.#child = child;
    child.stderr.on('data', (chunk) => {
      this.log += chunk;
    });
    const failed = once(child, 'close').then(() => Promise.reject(new Error(`${this.args[0]} ended: ${this.log}`)));
    await Promise.race([once(child.stdout, 'data'), failed]);
  }

  signal(signal: NodeJS.Signals) {
    this.#child?.kill(signal);
  }

  async stop(signal: NodeJS.Signals = 'SIGKILL') {
    const child = this.#child;
    if (!child || child.exitCode !== null || child.signalCode !== null) return;
    child.kill(signal);
    return (await once(child, 'exit'))[0];
  }
}

/** Stands between members. While it is cut it swallows everything, as a partition does. */
class Wires {
  #isCut = false;
  readonly #sockets = new Set<Socket>();

  async lay(port: number, toPort: number) {
    const server = createServer({ noDelay: true }, (near) => {
      const far = connect({ port: toPort, host: '127.0.0.1', noDelay: true });
      for (const [from, to] of [
        [near, far],
        [far, near],
      ] as const) {
        this.#sockets.add(from);
        // Like a real wire, it takes no more than the other end does.
        from.on('data', (chunk) => this.#isCut || to.write(chunk) || from.pause());
        to.on('drain', () => from.resume());
        from.on('error', () => {}).on('close', () => this.#isCut || to.end());
      }
    });
    await once(server.unref().listen(port, '127.0.0.1'), 'listening');
    return at(port);
  }

  cut() {
    this.#isCut = true;
  }

  mend() {
    this.#isCut = false;
    for (const socket of this.#sockets) socket.destroy();
    this.#sockets.clear();
  }
}

export async function callApi(url: string, key: string, method: string, path: string, body?: object, more = {}) {
  const headers = { 'x-api-key': key, connection: 'close', ...more };
  const response = await fetch(url + path, { method, headers, body: body && JSON.stringify(body) });
  const content = await response.text();
  return { status: response.status, headers: response.headers, body: content ? JSON.parse(content) : undefined };
}

export interface TestSandbox {
  sandboxID: string;
  envdAccessToken: string;
}

export async function shell(url: string, { sandboxID, envdAccessToken }: TestSandbox, script: string) {
  const output = new PassThrough();
  const collected = text(output);
  const address = { url, sandboxId: sandboxID, accessToken: envdAccessToken };
  const status = await execInSandbox(address, {
    argv: ['sh', '-c', script],
    user: 'root',
    stdout: output,
    stderr: output,
  });
  output.end();
  if (status !== 0) throw new Error(`${script} exited ${status}: ${await collected}`);
  return (await collected).trim();
}

/** Node `b` reaches the rest through `wires`, and node `c` has room for one sandbox. */
export async function startCluster(homes: Awaited<ReturnType<typeof testHomes>>) {
  const service = (port: number, args: string[], variables: Record<string, string> = {}) =>
    new Service(commandLine(homes.newHome(), { SNAPYARD_CLUSTER_SECRET: SECRET, ...variables }), port, args);
  const newScheduler = (port: number) => service(port, ['scheduler', '--node-timeout', '8s']);
  const schedulers = [newScheduler(9090), newScheduler(9091)] as const;
  const direct = ['--schedulers', schedulers.map(({ url }) => url).join(',')];
  const newGateway = (port: number) => service(port, ['gateway', ...direct], { SNAPYARD_API_KEY: KEY });
  const gateways = [newGateway(8080), newGateway(8081)] as const;
  const newNode = (id: string, port: number, flags: string[]) =>
    service(port, ['serve', '--node-id', id, '--warm-pool', '0', '--max-memory', '16G', ...flags], {
      ...homes.variables,
      SNAPYARD_API_KEY: NODE_KEY,
    });
  const wires = new Wires();
  const wired = [await wires.lay(7090, 9090), await wires.lay(7091, 9091)].join(',');
  const nodes = {
    a: newNode('a', 8001, direct),
    b: newNode('b', 8002, ['--schedulers', wired, '--advertise', await wires.lay(7002, 8002)]),
    c: newNode('c', 8003, [...direct, '--max-sandboxes', '1']),
  };
  const all = [...schedulers, ...gateways, ...Object.values(nodes)];

  const api = (method: string, path: string, body?: object, gateway: 0 | 1 = 0) =>
    callApi(gateways[gateway].url, KEY, method, path, body);
  const onNode = (id: keyof typeof nodes, method: string, path: string, body?: object) =>
    callApi(nodes[id].url, NODE_KEY, method, path, body);
  const statesSeenBy = async (gateway: 0 | 1) =>
    (await api('GET', '/nodes', undefined, gateway)).body.map(({ state }: { state: string }) => state).join();
  const untilReady = async () => {
    for (const gateway of [0, 1] as const)
      await vi.waitFor(async () => expect(await statesSeenBy(gateway)).toBe('ready,ready,ready'), PATIENCE);
  };
  const stop = async () => {
    for (const each of all) each.signal('SIGCONT');
    wires.mend();
    await Promise.all(Object.values(nodes).map((node) => node.stop('SIGTERM')));
    await Promise.all(all.map((each) => each.stop()));
  };
  try {
    await Promise.all(all.map((each) => each.start()));
    await untilReady();
  } catch (error) {
    await Promise.all(all.map((each) => each.stop()));
    throw error;
  }
  return { schedulers, gateways, nodes, all, wires, newNode, api, onNode, untilReady, stop };
}

export type TestCluster = Awaited<ReturnType<typeof startCluster>>;
