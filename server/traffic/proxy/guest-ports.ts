import { Agent as HttpAgent } from 'node:http';
import type { Socket } from 'node:net';
import { logFailure } from '../../../core/index.js';
import type { RunningSandbox } from '../sandbox-source.js';

const DIAL_TIMEOUT_MS = 60_000;
/** Below the five seconds after which many servers close an idle connection. */
const IDLE_TIMEOUT_MS = 4000;
const MAX_IDLE_SOCKETS = 16;

/** Connections to the ports of one running sandbox. All of them end when it is paused. */
export class GuestPorts {
  /** Keeps connections between requests. */
  readonly keptAlive = new HttpAgent({ keepAlive: true, maxFreeSockets: MAX_IDLE_SOCKETS, timeout: IDLE_TIMEOUT_MS });
  /** Makes a connection for each request. */
  readonly fresh = new HttpAgent();
  readonly #sockets = new Set<Socket>();

  constructor(private readonly sandbox: RunningSandbox) {
    const createConnection = ({ port }: { port: number }, done: (error: unknown, socket?: Socket) => void): void => {
      this.#dial(port).then((socket) => done(null, socket), done);
    };
    for (const agent of [this.keptAlive, this.fresh]) Object.assign(agent, { createConnection });
    sandbox.agent.closed.addEventListener('abort', () => {
      for (const socket of this.#sockets) socket.destroy();
    });
  }

  /** The direct way is faster. The agent's tunnel also reaches a server that listens only on the guest's loopback. */
  async #dial(port: number): Promise<Socket> {
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), DIAL_TIMEOUT_MS);
    try {
      const direct = await this.sandbox
        .connect?.(port, deadline.signal)
        .catch(logFailure(`Port ${port} is not open on the guest's address`, 'debug'));
      const socket = direct ?? (await this.sandbox.agent.tunnel(port, deadline.signal));
      this.#sockets.add(socket.setNoDelay(true).once('close', () => this.#sockets.delete(socket)));
      if (this.sandbox.agent.closed.aborted) socket.destroy();
      return socket;
    } finally {
      clearTimeout(timer);
    }
  }
}
