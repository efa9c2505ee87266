// An HTTP proxy on loopback that counts, delays and breaks what passes through, for tests and benchmarks.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import {
  Agent,
  createServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  request,
  type ServerResponse,
} from 'node:http';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout as delay } from 'node:timers/promises';

export interface ProxiedRequest {
  method: string;
  /** Decoded, without the query. */
  path: string;
  query: URLSearchParams;
  /** Sent on after `faultFor` has seen them, so it may change them. */
  headers: IncomingHttpHeaders;
  isList: boolean;
  /** One more than that of any request whose reply had begun when this one arrived. */
  placeInRow: number;
  status?: number;
  requestBytes: number;
  replyBytes: number;
  fault?: Fault;
}

export type Fault =
  /** An S3 error, without asking the server. `fail` is 503 SlowDown. */
  | { status: number; code: string }
  | 'fail'
  /** Drops the connection without asking the server. */
  | 'reset'
  /** Lets the server do the work, then drops the connection. */
  | 'lose-reply'
  /** Sends half of the body, then drops the connection. */
  | 'cut'
  /** Sends half of the body, then nothing. */
  | 'stall'
  /** Never answers. */
  | 'hang'
  /** Flips one bit of the body, or of the ETag when there is no body. */
  | 'corrupt'
  | 'corrupt-etag'
  /** Changes the reply's body, and its headers in place. */
  | { rewrite(body: Buffer, headers: IncomingHttpHeaders): Buffer };

/** For `faultFor`: breaks about `share` of all requests, in an order that depends only on the seed. */
export function randomFaults(
  share: number,
  seed = 1,
  faults: readonly Fault[] = ['fail', 'reset', 'lose-reply', 'cut', 'corrupt'],
): () => Fault | undefined {
  let count = 0;
  return () => {
    const dice = createHash('sha256').update(`${seed}/${count++}`).digest();
    return dice.readUInt32LE(0) / 2 ** 32 < share ? faults[dice.readUInt32LE(4) % faults.length] : undefined;
  };
}

export class FaultProxy implements AsyncDisposable {
  /** Added to each request. */
  delayMs = 0;
  /** Shared by all replies. */
  bytesPerSecond = Number.POSITIVE_INFINITY;
  faultFor: (request: ProxiedRequest) => Fault | undefined = () => undefined;
  /** Since the last `resetCounts`. */
  requests: ProxiedRequest[] = [];

  readonly #agent = new Agent({ keepAlive: true });
  readonly #server = createServer({ noDelay: true }, (incoming, outgoing) => {
    this.#serve(incoming, outgoing).catch(() => outgoing.destroy());
  });
  #isDown = false;
  #lastAnsweredPlace = 0;
  #linkFreeAtMs = 0;
  #flips = 0;

  private constructor(private readonly target: URL) {}

  static async start(targetEndpoint: string): Promise<FaultProxy> {
    const proxy = new FaultProxy(new URL(targetEndpoint));
    if (proxy.target.hostname !== '127.0.0.1') throw new Error('The proxy forwards only to 127.0.0.1.');
    await once(proxy.#server.listen(0, '127.0.0.1'), 'listening');
    return proxy;
  }

  get endpoint(): string {
    const address = this.#server.address();
    if (address === null || typeof address === 'string') throw new Error('The proxy is closed.');
    return `http://127.0.0.1:${address.port}`;
  }

  /** The longest chain of requests that may each have waited for the one before. Meaningful with a delay. */
  get requestsInARow(): number {
    return this.requests.reduce((most, { placeInRow }) => Math.max(most, placeInRow), 0);
  }

  get replyBytes(): number {
    return this.requests.reduce((sum, { replyBytes }) => sum + replyBytes, 0);
  }

  get requestBytes(): number {
    return this.requests.reduce((sum, { requestBytes }) => sum + requestBytes, 0);
  }

  resetCounts(): void {
    this.requests = [];
    this.#lastAnsweredPlace = 0;
  }

  /** An outage drops every connection, those in use included. */
  setOutage(isDown: boolean): void {
    this.#isDown = isDown;
    if (isDown) this.#server.closeAllConnections();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const closed = once(this.#server.close(), 'close');
    this.#server.closeAllConnections();
    this.#agent.destroy();
    await closed;
  }

  async #serve(incoming: IncomingMessage, outgoing: ServerResponse): Promise<void> {
    const record = this.#record(incoming);
    const fault = this.#isDown ? 'reset' : this.faultFor(record);
    record.fault = fault;
    const body = await buffer(incoming);
    record.requestBytes = body.length;
    if (this.delayMs > 0) await delay(this.delayMs);
    if (fault === 'hang') return;
    if (fault === 'reset') return void outgoing.destroy();

    const begin = (status: number, headers: IncomingHttpHeaders): void => {
      record.status = status;
      this.#lastAnsweredPlace = Math.max(this.#lastAnsweredPlace, record.placeInRow);
      outgoing.writeHead(status, headers);
    };
    const error = fault === 'fail' ? { status: 503, code: 'SlowDown' } : fault;
    if (typeof error === 'object' && 'status' in error) {
      begin(error.status, { 'content-type': 'application/xml' });
      return void outgoing.end(`<Error><Code>${error.code}</Code><Message>Injected</Message></Error>`);
    }

    const reply = await this.#forward(incoming.url, record, body);
    const { connection: _connection, 'transfer-encoding': _encoding, ...headers } = reply.headers;
    if (fault === undefined) {
      begin(reply.statusCode ?? 502, headers);
      return pipeline(reply, (chunks) => this.#paced(chunks, record), outgoing);
    }
    let bytes: Buffer = await buffer(reply);
    if (fault === 'lose-reply' || (fault === 'cut' && bytes.length === 0)) return void outgoing.destroy();
    if (typeof fault === 'object' && 'rewrite' in fault) bytes = fault.rewrite(bytes, headers);
    if (fault === 'corrupt' && bytes.length > 0) this.#flipBit(bytes);
    else if ((fault === 'corrupt' || fault === 'corrupt-etag') && headers.etag) {
      headers.etag = this.#flipBit(Buffer.from(headers.etag)).toString();
    }
    if (record.method !== 'HEAD') headers['content-length'] = String(bytes.length);
    begin(reply.statusCode ?? 502, headers);
    const isPartial = fault === 'cut' || fault === 'stall';
    record.replyBytes = isPartial ? Math.floor(bytes.length / 2) : bytes.length;
    if (!isPartial) outgoing.end(bytes);
    else outgoing.write(bytes.subarray(0, record.replyBytes), () => fault === 'cut' && outgoing.destroy());
  }

  #record({ method = 'GET', url = '/', headers }: IncomingMessage): ProxiedRequest {
    const { pathname, searchParams: query } = new URL(url, this.target);
    const record = {
      method,
      path: decodeURIComponent(pathname),
      query,
      headers: { ...headers },
      isList: method === 'GET' && (query.has('list-type') || query.has('uploads')),
      placeInRow: this.#lastAnsweredPlace + 1,
      requestBytes: 0,
      replyBytes: 0,
    };
    this.requests.push(record);
    return record;
  }

  /** The Host header goes on unchanged, because it is signed. */
  #forward(path: string | undefined, { method, headers }: ProxiedRequest, body: Buffer): Promise<IncomingMessage> {
    // MinIO drops the connection after it refuses a write, which would fail the next request on it.
    const agent = method === 'GET' ? this.#agent : false;
    return new Promise((resolve, reject) => {
      request(this.target, { method, path, headers, agent }, resolve).on('error', reject).end(body);
    });
  }

  async *#paced(chunks: AsyncIterable<Buffer>, record: ProxiedRequest): AsyncIterable<Buffer> {
    for await (const chunk of chunks) {
      // Timers fire late, so the link may catch up by this much.
      const earliestMs = performance.now() - 5;
      this.#linkFreeAtMs = Math.max(this.#linkFreeAtMs, earliestMs) + (1000 * chunk.length) / this.bytesPerSecond;
      const waitMs = this.#linkFreeAtMs - performance.now();
      if (waitMs >= 1) await delay(waitMs);
      record.replyBytes += chunk.length;
      yield chunk;
    }
  }

  #flipBit(bytes: Buffer): Buffer {
    const at =
      createHash('sha256')
        .update(String(this.#flips++))
        .digest()
        .readUInt32LE() % bytes.length;
    bytes.writeUInt8(bytes.readUInt8(at) ^ 1, at);
    return bytes;
  }
}
