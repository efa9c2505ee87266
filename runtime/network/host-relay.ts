import { connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { type ListenAddress, logFailure } from '../../core/index.js';
import { GATEWAY_ADDRESS } from './guest-network.js';
import type { Namespace } from './namespace.js';
import { boundSocket } from './sockets.js';

/** Each takes two of the daemon's descriptors. */
const MAX_CONNECTIONS = 64;

/**
 * Passes connections to that port of the guest's gateway on to a service of the host. No packet of the guest reaches the
 * host itself, whose firewall stays closed. Gives the function that stops it.
 */
export function startHostRelay(namespace: Namespace, { host, port }: ListenAddress): () => void {
  const sockets = new Set<Socket>();
  const server = createServer({ allowHalfOpen: true, noDelay: true, keepAlive: true }, (guest) => {
    const service = connect({ host, port, allowHalfOpen: true, noDelay: true });
    for (const [from, to] of [
      [guest, service],
      [service, guest],
    ] as const) {
      sockets.add(from.once('close', () => sockets.delete(from)));
      pipeline(from, to, (error) => error && [from, to].map((socket) => socket.destroy()));
    }
  });
  server.maxConnections = MAX_CONNECTIONS;
  server.on('error', logFailure("A guest's call to the host failed", 'debug'));
  server.listen({ fd: boundSocket(namespace, 'tcp', GATEWAY_ADDRESS, port) }).unref();
  return () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
}
