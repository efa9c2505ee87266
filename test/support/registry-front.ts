import { once } from 'node:events';
import { createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import { createServer as createTlsServer, type ServerOptions } from 'node:https';
import { pipeline } from 'node:stream';

export interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  url: string;
  /** Hands the request to the registry behind. With `cutAfterBytes`, the connection breaks there. */
  forward(options?: { url?: string; cutAfterBytes?: number }): void;
  answer(status: number, headers?: Record<string, string>, body?: string | Buffer): void;
}

export interface RegistryFront extends AsyncDisposable {
  host: string;
  /** Decides each request. At first all are forwarded. */
  handle(exchange: Exchange): unknown;
  requests: IncomingMessage[];
  /** Body bytes that the registry has sent through it. */
  forwardedBytes: number;
}

/** A loopback server before a real registry, which counts, and which can act as anything that may stand there. */
export async function startFront(registryHost: string, tls?: ServerOptions): Promise<RegistryFront> {
  const onRequest = (incoming: IncomingMessage, response: ServerResponse): void => {
    front.requests.push(incoming);
    const ownUrl = incoming.url ?? '/';
    const forward: Exchange['forward'] = ({ url = ownUrl, cutAfterBytes } = {}) => {
      const onward = request(`http://${registryHost}${url}`, { method: incoming.method, headers: incoming.headers });
      onward.on('response', async (reply) => {
        response.writeHead(reply.statusCode ?? 502, reply.headers);
        if (cutAfterBytes === undefined) {
          reply.on('data', (chunk: Buffer) => {
            front.forwardedBytes += chunk.length;
          });
          pipeline(reply, response, () => {});
          return;
        }
        const start = Buffer.concat(await reply.toArray()).subarray(0, cutAfterBytes);
        front.forwardedBytes += start.length;
        response.write(start, () => response.socket?.end());
      });
      pipeline(incoming, onward, (error) => error && response.destroy());
    };
    const answer: Exchange['answer'] = (status, headers, body) => void response.writeHead(status, headers).end(body);
    front.handle({ request: incoming, response, url: ownUrl, forward, answer });
  };
  const server = (tls ? createTlsServer(tls, onRequest) : createServer(onRequest)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const address = server.address();
  const front: RegistryFront = {
    host: `127.0.0.1:${typeof address === 'object' ? address?.port : ''}`,
    handle: ({ forward }) => forward(),
    requests: [],
    forwardedBytes: 0,
    async [Symbol.asyncDispose](): Promise<void> {
      server.close().closeAllConnections();
      await once(server, 'close');
    },
  };
  return front;
}
