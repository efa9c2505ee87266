import type { IncomingMessage, ServerResponse } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { badInput, errorToData, MiB, notFound } from '../core/index.js';
import { boundedBody, headerOf, notesOf, sendJson, signalOfClose, type Traffic } from '../server/index.js';
import { CALL_PREFIX, type Call } from './protocol.js';
import { type ClusterSecret, VOUCHER_HEADER } from './secret.js';

const MAX_CALL_BYTES = 64 * MiB;
const CLOSE = { connection: 'close' };

/** Answers the calls of other members, and tells anyone else nothing. */
export class CallServer implements Traffic {
  readonly #handlers = new Map<string, (request: unknown, signal: AbortSignal) => unknown>();

  constructor(
    private readonly secret: ClusterSecret,
    private readonly nodeId?: string,
  ) {}

  on<Request, Reply>(
    call: Call<Request, Reply>,
    answer: (request: Request, signal: AbortSignal) => Reply | Promise<Reply>,
  ): void {
    this.#handlers.set(CALL_PREFIX + call.name, (request, signal) => {
      const parsed = call.request.safeParse(request);
      if (parsed.success) return answer(parsed.data, signal);
      throw badInput('bad-call', `The call ${call.name} is malformed.`, 'Run one release on every member.');
    });
  }

  /** False for a request that is no call. */
  handleRequest(request: IncomingMessage, response: ServerResponse): boolean {
    if (!request.url?.startsWith(CALL_PREFIX)) return false;
    this.#answer(request, response).catch(() => response.destroy());
    return true;
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const voucher = headerOf(request, VOUCHER_HEADER);
    const encrypted =
      this.secret.voucherOf(request, this.nodeId) && (await buffer(boundedBody(request, MAX_CALL_BYTES, '')));
    const body = encrypted && this.secret.decrypt(`request ${voucher}`, encrypted);
    if (body === undefined) {
      return sendJson(response, 401, { code: 401, message: 'Only members of the cluster may call this.' }, CLOSE);
    }
    notesOf(request).route = 'cluster';
    let envelope: object;
    try {
      const handler = this.#handlers.get(request.url ?? '');
      if (!handler) throw notFound('unknown-call', `There is no call ${request.url}.`, 'Upgrade this member.');
      envelope = { reply: await handler(body, signalOfClose(response)) };
    } catch (error) {
      envelope = { error: errorToData(error) };
    }
    response.setHeader('content-type', 'application/octet-stream');
    response.end(this.secret.encrypt(`reply ${voucher}`, envelope));
  }
}
