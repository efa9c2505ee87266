import { createSocket } from 'node:dgram';
import dns from 'node:dns';
import { once } from 'node:events';
import { connect, createServer, isIP, type Socket } from 'node:net';
import { addAbortSignal } from 'node:stream';
import { log } from '../../core/index.js';
import { requireDescriptors } from '../system/headroom.js';
import {
  answeredAddresses,
  failureReply,
  isReplyTo,
  parseQuery,
  type Question,
  REFUSED,
  SERVER_FAILURE,
} from './dns-message.js';
import { DNS_ADDRESS } from './guest-network.js';
import type { Namespace } from './namespace.js';
import { boundSocket } from './sockets.js';

const DNS_PORT = 53;
const UPSTREAM_TIMEOUT_MS = 2000;
const IDLE_TIMEOUT_MS = 10_000;
// Each of these holds a descriptor of the host's, so a guest gets only so many.
const MAX_OPEN_QUERIES = 64;
const MAX_CONNECTIONS = 16;
/** Each answer may change the firewall, which holds up the whole process. */
const MAX_QUERIES_PER_SECOND = 200;
/** The longest name takes 271 bytes, and the rest is for options and padding. */
const MAX_QUERY_BYTES = 1024;
const MAX_REPLY_BYTES = 0xffff;

export interface DnsPolicy {
  mayResolve(name: string): boolean;
  /** Called before the guest sees the answer. */
  onResolved(name: string, addresses: string[]): void;
}

type Exchange = (host: string, port: number, query: Buffer, signal: AbortSignal) => Promise<Buffer | undefined>;

function logQueryFailure(error: unknown): undefined {
  log.debug('A guest’s DNS query failed.', { err: error });
}

/** Over TCP each message follows its length. */
function framed(message: Buffer): Buffer {
  return Buffer.concat([Buffer.from([message.length >> 8, message.length & 0xff]), message]);
}

async function* framedMessages(socket: Socket, maxBytes: number): AsyncGenerator<Buffer> {
  let pending = Buffer.alloc(0);
  for await (const chunk of socket) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 2) {
      const end = 2 + pending.readUInt16BE();
      if (end > 2 + maxBytes) return;
      if (end > pending.length) break;
      yield pending.subarray(2, end);
      pending = pending.subarray(end);
    }
  }
}

const overUdp: Exchange = async (host, port, query, signal) => {
  const socket = createSocket(isIP(host) === 6 ? 'udp6' : 'udp4');
  try {
    socket.once('connect', () => socket.send(query)).connect(port, host);
    const [reply] = await once(socket, 'message', { signal });
    return reply;
  } finally {
    socket.close();
  }
};

const overTcp: Exchange = async (host, port, query, signal) => {
  const socket = addAbortSignal(signal, connect(port, host));
  socket.write(framed(query));
  for await (const reply of framedMessages(socket, MAX_REPLY_BYTES)) return reply;
  return undefined;
};

async function askHostResolvers(question: Question, exchange: Exchange): Promise<Buffer> {
  for (const server of dns.getServers()) {
    const [, host = server, port = DNS_PORT] = (isIP(server) ? null : /^\[?(.+?)\]?:(\d+)$/.exec(server)) ?? [];
    const signal = AbortSignal.timeout(UPSTREAM_TIMEOUT_MS);
    const reply = await exchange(host, Number(port), question.query, signal).catch(logQueryFailure);
    if (reply && isReplyTo(question, reply)) return reply;
  }
  return failureReply(question, SERVER_FAILURE);
}

/**
 * Answers the guest's queries by asking the host's resolvers from the host's own namespace, so that
 * one on loopback works too. Gives the function that stops it.
 */
export function startDnsRelay(namespace: Namespace, policy: DnsPolicy): () => void {
  let openQueries = 0;
  let second = { startMs: -Infinity, queries: 0 };

  async function answer(message: Buffer, exchange: Exchange): Promise<Buffer | undefined> {
    if (performance.now() - second.startMs >= 1000) second = { startMs: performance.now(), queries: 0 };
    if (++second.queries > MAX_QUERIES_PER_SECOND || message.length > MAX_QUERY_BYTES) return undefined;
    const question = parseQuery(message);
    if (question === undefined || openQueries >= MAX_OPEN_QUERIES) return undefined;
    if (!policy.mayResolve(question.name)) return failureReply(question, REFUSED);
    openQueries++;
    const reply = await askHostResolvers(question, exchange).finally(() => openQueries--);
    policy.onResolved(question.name, answeredAddresses(question, reply));
    return reply;
  }

  const connections = new Set<Socket>();
  async function serve(socket: Socket): Promise<void> {
    connections.add(socket.setTimeout(IDLE_TIMEOUT_MS, () => socket.destroy()));
    socket.once('close', () => connections.delete(socket));
    for await (const message of framedMessages(socket, MAX_QUERY_BYTES)) {
      const reply = await answer(message, overTcp);
      if (reply === undefined || !socket.write(framed(reply))) return;
    }
  }

  // Otherwise the first socket would stay open when the second cannot be had.
  requireDescriptors(4);
  const udp = createSocket('udp4').on('error', logQueryFailure);
  udp.on('message', (message, { address, port }) => {
    answer(message, overUdp)
      .then((reply) => reply && udp.send(reply, port, address))
      .catch(logQueryFailure);
  });
  udp.bind({ fd: boundSocket(namespace, 'udp', DNS_ADDRESS, DNS_PORT) }).unref();
  const tcp = createServer((socket) => serve(socket).catch(logQueryFailure)).on('error', logQueryFailure);
  tcp.maxConnections = MAX_CONNECTIONS;
  tcp.listen({ fd: boundSocket(namespace, 'tcp', DNS_ADDRESS, DNS_PORT) }).unref();

  return () => {
    udp.close();
    tcp.close();
    for (const socket of connections) socket.destroy();
  };
}
