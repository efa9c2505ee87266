import { existsSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';

const LIMITS_FILE = '/proc/self/limits';
/** Strangers go first only while they hold more than this share, so that newcomers do not push each other out. */
const STRANGERS_SHARE = 1 / 8;

/** How many descriptors this process may have. Where the system does not say, it is the least that macOS grants Node. */
export function descriptorLimit(): number {
  const limits = existsSync(LIMITS_FILE) ? readFileSync(LIMITS_FILE, 'utf8') : '';
  return Number(/^Max open files +(\d+)/m.exec(limits)?.[1] ?? 10_240);
}

interface Connection {
  key: string;
  socket: Socket;
  requests: number;
  isKnown: boolean;
}

/** A TLS socket is another object than the one that was accepted. */
function keyOf({ localAddress, remoteAddress, remotePort }: Socket): string {
  return `${localAddress} ${remoteAddress} ${remotePort}`;
}

/**
 * Keeps a server's connections to a number, by closing the one that has been idle longest. Those of strangers, who have
 * shown no key, go first. One that is being served is never closed.
 */
export class ConnectionLimit {
  readonly #all = new Map<string, Connection>();
  readonly #idleStrangers = new Set<Connection>();
  readonly #idleKnown = new Set<Connection>();

  constructor(readonly maxConnections: number) {}

  get busyConnections(): number {
    return this.#all.size - this.#idleStrangers.size - this.#idleKnown.size;
  }

  add(socket: Socket): void {
    const key = keyOf(socket);
    const earlier = this.#all.get(key);
    if (earlier?.socket === socket) return;
    if (earlier) this.#close(earlier);
    const connection = { key, socket, requests: 0, isKnown: false };
    this.#all.set(key, connection);
    this.#idleStrangers.add(connection);
    socket.once('close', () => this.#close(connection));
    if (this.#all.size <= this.maxConnections) return;
    const [stranger = connection] = this.#idleStrangers;
    const [known = stranger] = this.#idleKnown;
    this.#close(this.#idleStrangers.size > this.maxConnections * STRANGERS_SHARE ? stranger : known);
  }

  /** The connection is busy until the result is called, with whether the request showed a key. Further calls do nothing. */
  serve(socket: Socket): (hasKey: boolean) => void {
    const connection = this.#all.get(keyOf(socket));
    if (!connection) return () => {};
    connection.requests++;
    this.#idleSetOf(connection).delete(connection);
    let isOver = false;
    return (hasKey) => {
      if (isOver || connection.socket.destroyed) return;
      isOver = true;
      connection.isKnown ||= hasKey;
      if (--connection.requests === 0) this.#idleSetOf(connection).add(connection);
    };
  }

  closeAll(): void {
    for (const connection of this.#all.values()) this.#close(connection);
  }

  #idleSetOf({ isKnown }: Connection): Set<Connection> {
    return isKnown ? this.#idleKnown : this.#idleStrangers;
  }

  #close(connection: Connection): void {
    if (this.#all.get(connection.key) === connection) this.#all.delete(connection.key);
    this.#idleSetOf(connection).delete(connection);
    connection.socket.destroy();
  }
}
