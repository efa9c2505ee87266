import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  badInput,
  errorMessage,
  errorToData,
  firstFault,
  joinChunks,
  log,
  MiB,
  notFound,
  shortenedMessage,
} from '../core/index.js';
import { boundedBody, headerOf, notesOf, sendJson, signalOfClose, type Traffic } from '../server/index.js';
import { CALL_PREFIX, type Call, MAX_IDS } from './protocol.js';
import { type ClusterSecret, VOUCHER_HEADER } from './secret.js';

const MAX_CALL_BYTES = 32 * MiB;
/** Besides its ids, a call holds little. */
const MAX_OTHER_VALUES = 10_000;
const TOO_LARGE_HINT = `A cluster may have ${MAX_IDS} sandboxes. Remove some.`;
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
      throw badInput(
        'bad-call',
        `The call ${call.name} is malformed (${firstFault(parsed.error.issues)}).`,
        'Run one release on every member.',
      );
    });
  }

  /** False for a request that is no call. */
  handleRequest(request: IncomingMessage, response: ServerResponse): boolean {
    if (!request.url?.startsWith(CALL_PREFIX)) return false;
    this.#answer(request, response).catch((error: unknown) => {
      log.warn(`A member's call was not answered: ${errorMessage(error)}`);
      response.destroy();
    });
    return true;
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const voucher = headerOf(request, VOUCHER_HEADER);
    const refuse = (): void =>
      sendJson(response, 401, { code: 401, message: 'Only members of the cluster may call this.' }, CLOSE);
    if (!this.secret.voucherOf(request, this.nodeId)) return refuse();
    let envelope: object;
    try {
      const body = await this.#read(request, `request ${voucher}`);
      if (body === undefined) return refuse();
      notesOf(request).route = 'cluster';
      const handler = this.#handlers.get(request.url ?? '');
      if (!handler) throw notFound('unknown-call', `There is no call ${request.url}.`, 'Upgrade this member.');
      envelope = { reply: await handler(body, signalOfClose(response)) };
    } catch (thrown) {
      const error = errorToData(thrown);
      envelope = { error: { ...error, message: shortenedMessage(error.message) } };
    }
    // What is left of a refused body is discarded, so that the connection can carry the next call.
    request.removeAllListeners('readable').resume();
    response.setHeader('content-type', 'application/octet-stream');
    response.end(this.secret.encrypt(`reply ${voucher}`, envelope));
  }

  async #read(request: IncomingMessage, purpose: string): Promise<unknown> {
    const encrypted = await joinChunks(boundedBody(request, MAX_CALL_BYTES, TOO_LARGE_HINT));
    try {
      return this.secret.decrypt(purpose, encrypted, MAX_IDS + MAX_OTHER_VALUES, MAX_OTHER_VALUES);
    } catch (error) {
      throw badInput('bad-call', `The call cannot be read: ${errorMessage(error)}.`, TOO_LARGE_HINT);
    }
  }
}
