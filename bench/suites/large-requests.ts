// Under a 1 GiB heap, how long any one request can keep a server from answering /health/live.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { encodeEnvelope, FLAGS, MAX_MESSAGE_BYTES, STREAM_CONTENT_TYPE } from '../../client/index.js';
import { Link } from '../../cluster/link.js';
import { MAX_IDS, NODE_CALLS } from '../../cluster/protocol.js';
import { MiB } from '../../core/index.js';
import { buildBase } from '../../test/server/base-template.js';
import {
  apiRoutes,
  callEnvd,
  envdRoutes,
  type Members,
  memberRoutes,
  type Route,
  SECRET,
  send,
  startMembers,
} from '../../test/server/every-route.js';
import { wholeKernel } from '../../test/support/kernel.js';
import type { BenchContext } from '../measure.js';

const REQUESTS_PER_ROUTE = 12;
const TARGET = { atMost: 1000 };

/** A thread of its own, since making a large request keeps this one busy. Each message asks for the longest wait since the last. */
const POLLER = `
  const { parentPort, workerData: urls } = require('node:worker_threads');
  const { get } = require('node:http');
  let longestMs = 0;
  const poll = (url) => new Promise((resolve) => {
    const startedMs = performance.now();
    get(url + '/health/live', (reply) => {
      if (reply.resume().statusCode !== 200) throw new Error(url + ' answered ' + reply.statusCode);
      resolve((longestMs = Math.max(longestMs, performance.now() - startedMs)));
    });
  });
  const keepPolling = (url) => poll(url).then(() => setTimeout(keepPolling, 20, url));
  urls.forEach(keepPolling);
  parentPort.on('message', () => Promise.all(urls.map(poll)).then(() => {
    parentPort.postMessage(longestMs);
    longestMs = 0;
  }));`;

async function sendToEach(routes: Route[]): Promise<void> {
  for (const [seed, { requests }] of routes.entries()) {
    for (const request of fc.sample(requests, { seed, numRuns: REQUESTS_PER_ROUTE })) {
      const { status, text } = await request.send();
      if (status >= 500) throw new Error(`${request} gave ${status}: ${text}`);
    }
  }
}

async function sendBytewise({ envdHeaders }: Members, url: string): Promise<void> {
  const { hostname, port } = new URL(url);
  const headers = { ...envdHeaders, host: 'a', 'content-type': 'application/json', 'transfer-encoding': 'chunked' };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  const socket = connect(Number(port), hostname);
  socket.write(
    `POST /process.Process/List HTTP/1.1\r\n${lines.join('')}\r\n${'1\r\n \r\n'.repeat(4 * MiB)}2\r\n{}\r\n0\r\n\r\n`,
  );
  const [answer] = await once(socket, 'data').finally(() => socket.destroy());
  if (!String(answer).startsWith('HTTP/1.1 200')) throw new Error(String(answer));
}

/** The worst that each limit lets through, which a sample may miss. */
function knownCases(members: Members): Record<string, () => Promise<unknown>> {
  const { node, gateway, envdHeaders } = members;
  const start = (process: string): Promise<unknown> =>
    callEnvd(members, node.url, 'process.Process/Start', Buffer.from(`{"process":{"cmd":"true",${process}}}`));
  const pairs = (count: number): string[] => Array.from({ length: count }, (_, at) => `"k${at}":""`);
  const empty = encodeEnvelope(FLAGS.message, Buffer.alloc(0));
  return {
    'a Start with 8 million numbers': () => start(`"args":[${'0,'.repeat(8e6)}0]`),
    'a Start with the most arguments and variables': () =>
      start(`"args":[${'"a",'.repeat(199_999)}"a"],"envs":{${pairs(32_768)}}`),
    'a message with the most keys': () => start(pairs(33_700).join()),
    'the longest input': () => {
      const input = { stdin: 'a'.repeat(MAX_MESSAGE_BYTES - 100) };
      return callEnvd(
        members,
        node.url,
        'process.Process/SendInput',
        Buffer.from(JSON.stringify({ process: { tag: 'absent' }, input })),
      );
    },
    '800,000 empty messages in a stream': () =>
      send(
        `${node.url}/process.Process/StreamInput`,
        'POST',
        { ...envdHeaders, 'content-type': STREAM_CONTENT_TYPE },
        Buffer.alloc(800_000 * empty.length, empty),
      ),
    '4 MiB in chunks of a byte': () => sendBytewise(members, node.url),
    'the same through a gateway': () => sendBytewise(members, gateway.url),
    "a member's call with the most ids": async () => {
      await using link = new Link({ clusterSecret: SECRET });
      const known = Array.from({ length: MAX_IDS }, (_, at) => String(at).padStart(20, 'a'));
      await link.call({ id: 'node', url: node.url }, NODE_CALLS.strays, { known }, AbortSignal.timeout(60_000));
    },
  };
}

export async function run({ scratchDir, report }: BenchContext): Promise<void> {
  const kernel = await wholeKernel();
  await buildBase(scratchDir, kernel);
  await using members = await startMembers(scratchDir, {
    SNAPYARD_KERNEL: kernel,
    NODE_OPTIONS: '--max-old-space-size=1024',
  });
  const { node, gateway, scheduler } = members;
  const cases = {
    "costly requests to the node's API": async () => sendToEach(await apiRoutes(members, node)),
    "costly requests to the gateway's API": async () => sendToEach(await apiRoutes(members, gateway)),
    'costly requests to envd': () => sendToEach(envdRoutes(members, node.url)),
    'costly calls to the node': () => sendToEach(memberRoutes(members, 'node')),
    'costly calls to the scheduler': () => sendToEach(memberRoutes(members, 'scheduler')),
    ...knownCases(members),
  };
  const poller = new Worker(POLLER, { eval: true, execArgv: [], workerData: [node.url, gateway.url, scheduler.url] });
  const failed = new Promise<never>((_, reject) => poller.once('error', reject));
  const longestWaitDuring = async (work: () => Promise<unknown>): Promise<number> => {
    await work();
    poller.postMessage(undefined);
    return (await once(poller, 'message'))[0];
  };
  try {
    for (const [name, work] of Object.entries({ nothing: () => delay(3000), ...cases })) {
      const ours = await Promise.race([longestWaitDuring(work), failed]);
      report({ measure: `Longest wait for /health/live during ${name}`, unit: 'ms', ours, target: TARGET });
    }
  } finally {
    await poller.terminate();
  }
}
