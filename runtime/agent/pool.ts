import type { Socket } from 'node:net';
import { isOutOfDescriptors, toSnapyardError } from '../../core/index.js';
import { Connection, type Request } from './connection.js';
import { disconnected } from './errors.js';
import type { FieldReader } from './wire.js';

const MAX_IDLE_CONNECTIONS = 2;

/** Opens a TCP connection to the agent's port. */
export type Dial = (signal: AbortSignal) => Promise<Socket>;

/** Every connection to one agent. Idle ones are used again, which saves the first command a TCP handshake. */
export class ConnectionPool {
  readonly #open = new Set<Connection>();
  readonly #idle: Connection[] = [];
  readonly #dialing = new Set<AbortController>();
  readonly #closing = new AbortController();
  readonly closed: AbortSignal = this.#closing.signal;

  constructor(private readonly dial: Dial) {}

  async take(): Promise<Connection> {
    for (let idle = this.#idle.pop(); idle; idle = this.#idle.pop()) {
      if (idle.isIdle) return idle;
    }
    if (this.closed.aborted) throw disconnected();
    const dialing = new AbortController();
    this.#dialing.add(dialing);
    try {
      return this.#track(await this.dial(dialing.signal));
    } catch (error) {
      throw isOutOfDescriptors(error) ? toSnapyardError(error) : disconnected(error);
    } finally {
      this.#dialing.delete(dialing);
    }
  }

  #track(socket: Socket): Connection {
    const connection = new Connection(socket);
    this.#open.add(connection);
    socket.once('close', () => this.#open.delete(connection));
    if (this.closed.aborted || socket.destroyed) connection.close();
    return connection;
  }

  release(connection: Connection): void {
    if (connection.isIdle && this.#idle.length < MAX_IDLE_CONNECTIONS) this.#idle.push(connection);
    else connection.close();
  }

  async call(request: Request, signal?: AbortSignal): Promise<FieldReader> {
    const connection = await this.take();
    const forgetSignal = connection.closeOnAbort(signal);
    try {
      return await connection.call(request);
    } finally {
      forgetSignal();
      this.release(connection);
    }
  }

  /** Sends a request that keeps its connection, which the caller then owns. Aborting closes it, then or later. */
  async takeOver(request: Request, signal?: AbortSignal): Promise<{ connection: Connection; reply: FieldReader }> {
    const connection = await this.take();
    const forgetSignal = connection.closeOnAbort(signal);
    try {
      return { connection, reply: await connection.call({ ...request, takesOver: true }) };
    } catch (error) {
      forgetSignal();
      this.release(connection);
      throw error;
    }
  }

  close(reason?: unknown): void {
    this.#closing.abort();
    for (const dialing of this.#dialing) dialing.abort();
    for (const connection of this.#open) connection.close(reason);
  }
}
