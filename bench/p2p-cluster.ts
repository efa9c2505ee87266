// The real half of the p2p suite. It runs in a network namespace of its own, and prints its rows as JSON.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { Cleanup, MiB, present } from '../core/index.js';
import { freePort } from '../test/support/minio.js';
import { inTurns, median, type Row, runTimed, SNAPYARD } from './measure.js';
import { RemoteStore } from './remote-store.js';

const NODES = 8;
const COLD_RUNS = 5;
const SLOW_STORE_BYTES_PER_SECOND = 100e6 / 8;
const P2P = { SNAPYARD_P2P: 'on', SNAPYARD_P2P_SECRET: 'the secret of this benchmark' };
const RUN = ['run', 'py', '--', 'true'];

const [corpusDir = '', scratchDir = '', kernel = ''] = process.argv.slice(2);
if (Object.keys(networkInterfaces()).some((name) => name !== 'lo'))
  throw new Error('This needs a namespace of its own.');
const report = (row: Row): void => console.log(JSON.stringify(row));

/** It runs under `nice`, since a real store would not have to share its CPUs with eight nodes. */
class Node implements AsyncDisposable {
  readonly #home = mkdtempSync(join(scratchDir, 'node-'));
  daemon: ChildProcess | undefined;

  constructor(private readonly store: RemoteStore) {}

  async serve(): Promise<void> {
    const env = { ...process.env, ...this.#environment(), ...P2P, SNAPYARD_LOG_LEVEL: 'warn', SNAPYARD_KERNEL: kernel };
    const args = [process.execPath, SNAPYARD, 'serve', '--listen', `127.0.0.1:${await freePort()}`];
    const daemon = spawn('nice', args, {
      env,
      stdio: ['ignore', 'pipe', 'inherit'],
      timeout: 900_000,
      killSignal: 'SIGKILL',
    });
    this.daemon = daemon;
    await Promise.race([once(daemon.stdout, 'data'), once(daemon, 'exit')]);
    if (daemon.exitCode !== null) throw new Error('A daemon did not start.');
  }

  async time(args: string[], more: NodeJS.ProcessEnv = {}): Promise<number> {
    return (await runTimed('nice', [process.execPath, SNAPYARD, ...args], { ...this.#environment(), ...more })).seconds;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.daemon?.kill('SIGKILL')) await once(this.daemon, 'exit');
  }

  #environment(): NodeJS.ProcessEnv {
    return { ...this.store.environment(join(this.#home, 'cache')), SNAPYARD_HOME: this.#home };
  }
}

async function measure(store: RemoteStore, nodes: Node[]): Promise<void> {
  const { proxy } = store;
  const [first, second] = [present(nodes[0]), present(nodes[1])];
  const fromStore = async (work: () => Promise<unknown>): Promise<{ mebibytes: number; seconds: number }> => {
    proxy.resetCounts();
    const startedMs = performance.now();
    await work();
    return { mebibytes: proxy.replyBytes / MiB, seconds: (performance.now() - startedMs) / 1000 };
  };
  const pullAll = (environment: NodeJS.ProcessEnv): Promise<unknown> =>
    Promise.all(nodes.map((node) => node.time(['pull', 'py'], environment)));
  const clearAll = (): Promise<unknown> => Promise.all(nodes.map((node) => node.time(['cache', 'clear'])));

  await Promise.all([first.serve(), second.serve()]);
  const onePull = { name: 'one pull', value: (await fromStore(() => first.time(['pull', 'py']))).mebibytes };
  const { mebibytes } = await fromStore(() => second.time(['pull', 'py'], P2P));
  const measure = 'From the store when a second node pulls what a first has';
  report({ measure, unit: 'MiB', ours: mebibytes, peer: onePull, target: { atMost: 0.1 } });

  await Promise.all([clearAll(), ...nodes.slice(2).map((node) => node.serve())]);
  proxy.bytesPerSecond = SLOW_STORE_BYTES_PER_SECOND;
  const burst = await fromStore(() => pullAll(P2P));
  report({
    measure: `From the store when ${NODES} cold nodes pull at once`,
    unit: 'MiB',
    ours: burst.mebibytes,
    peer: onePull,
    target: { atMost: 1.5 },
  });
  await clearAll();
  const off = { name: 'P2P off', value: (await fromStore(() => pullAll({}))).seconds };
  report({
    measure: 'That burst, with the store held to 100 Mbit/s',
    unit: 's',
    ours: burst.seconds,
    peer: off,
    target: { atMost: 0.4 },
  });

  proxy.bytesPerSecond = Number.POSITIVE_INFINITY;
  proxy.delayMs = 30;
  for (const { daemon } of nodes) daemon?.kill('SIGSTOP');
  const [withPeers, without] = await inTurns(COLD_RUNS, [
    () => new Node(store).time(RUN, P2P),
    () => new Node(store).time(RUN),
  ]);
  report({
    measure: 'A cold run with every peer frozen',
    unit: 's',
    ours: median(withPeers),
    peer: { name: 'P2P off', value: median(without) },
    target: { atMost: 1.5 },
  });
}

await using cleanup = new Cleanup();
const store = cleanup.use(await RemoteStore.start(scratchDir));
await store.prepare(['build', join(corpusDir, 'python.oci'), '--name', 'py', '--kernel', kernel]);
await measure(
  store,
  Array.from({ length: NODES }, () => cleanup.use(new Node(store))),
);
