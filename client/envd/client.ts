import type { ClientRequest, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import {
  atMost,
  type ErrorKind,
  errorMessage,
  notFound,
  openHttp,
  responseTo,
  SnapyardError,
  unavailable,
} from '../../core/index.js';
import { type Envelope, FLAGS, readEnvelopes, STREAM_CONTENT_TYPE } from '../wire/envelopes.js';
import {
  ACCESS_TOKEN_HEADER,
  ENVD_PORT,
  EXIT_STATUS_TRAILER,
  SANDBOX_ID_HEADER,
  SANDBOX_PORT_HEADER,
} from '../wire/header-names.js';
import { jsonAs, parseMessage } from '../wire/messages.js';

/** How to reach one sandbox's envd. */
export interface EnvdAddress {
  /** The daemon or gateway. */
  url: string;
  sandboxId: string;
  accessToken?: string;
  /** Certificates to trust for an https URL, in place of the system's. */
  ca?: string | Buffer;
}

const Failure = z.object({ code: z.union([z.string(), z.number()]), message: z.string() });
const End = z.object({
  error: Failure.optional(),
  metadata: z
    .record(z.string(), z.array(z.string()).check(atMost(16)))
    .check(atMost(16))
    .optional(),
});

const KINDS: Record<string, ErrorKind> = {
  invalid_argument: 'bad-input',
  failed_precondition: 'bad-input',
  permission_denied: 'bad-input',
  already_exists: 'bad-input',
  unauthenticated: 'bad-input',
  not_found: 'not-found',
  internal: 'unexpected',
};

/** A failure that envd reported. A command that never ran exits as a shell would, with 126 or 127. */
class EnvdError extends SnapyardError {
  constructor(
    { code, message }: z.output<typeof Failure>,
    private readonly commandStatus?: number,
  ) {
    // The text may quote the guest, and is bound for a terminal.
    const printable = message.replace(/\p{Cc}/gu, '?');
    super(KINDS[code] ?? 'unavailable', String(code), printable, 'Check it against what the sandbox has.');
  }

  override get exitCode(): number {
    return this.commandStatus || super.exitCode;
  }
}

function connectionLost(cause: unknown): SnapyardError {
  const message = `The connection to the sandbox was lost (${errorMessage(cause)}).`;
  const hint = 'It may have been paused or removed; see `snapyard sandbox ls`.';
  return unavailable('sandbox-disconnected', message, hint, cause);
}

export interface EnvdRequest {
  method?: 'GET' | 'POST';
  path: string;
  query?: Record<string, string | undefined>;
  headers?: OutgoingHttpHeaders;
  signal?: AbortSignal;
}

/** Opens a request, for the caller to write and end. It has no timeout: commands and copies take what they take. */
export function openRequest(address: EnvdAddress, request: EnvdRequest): ClientRequest {
  const { method = 'POST', path, query, headers, signal } = request;
  const url = new URL(address.url.replace(/\/+$/, '') + path);
  for (const [name, value] of Object.entries(query ?? {})) if (value !== undefined) url.searchParams.set(name, value);
  const allHeaders = {
    'content-type': STREAM_CONTENT_TYPE,
    'connect-protocol-version': '1',
    [SANDBOX_ID_HEADER]: address.sandboxId,
    [SANDBOX_PORT_HEADER]: ENVD_PORT,
    ...(address.accessToken === undefined ? {} : { [ACCESS_TOKEN_HEADER]: address.accessToken }),
    ...headers,
  };
  return openHttp(url, { method, headers: allHeaders, ca: address.ca, signal });
}

export async function responseOf(request: ClientRequest): Promise<IncomingMessage> {
  const response = await responseTo(request).catch((error) => Promise.reject(connectionLost(error)));
  if (response.statusCode === 200) return response;
  const { statusCode: code = 0 } = response;
  const body = await text(response).catch((error) => Promise.reject(connectionLost(error)));
  const reported = jsonAs(Failure, body) ?? { code, message: `The server answered with status ${code}.` };
  if (reported.code === 502 && reported.message.includes('was not found')) {
    throw notFound('sandbox-not-running', 'The sandbox is not running.', 'Resume it, or check its id.');
  }
  throw new EnvdError(reported);
}

/** A stream's envelopes before its end. It throws the error that the end holds, or when there is no end. */
export async function* envelopesOf(request: ClientRequest): AsyncGenerator<Envelope, void> {
  try {
    for await (const envelope of readEnvelopes(await responseOf(request))) {
      if (envelope.flag !== FLAGS.end) {
        yield envelope;
        continue;
      }
      const { error, metadata } = parseMessage(End, envelope.body);
      if (error) throw new EnvdError(error, Number(metadata?.[EXIT_STATUS_TRAILER]?.[0]));
      return;
    }
  } catch (error) {
    throw error instanceof SnapyardError && error.code !== 'cut-off-message' ? error : connectionLost(error);
  } finally {
    request.destroy();
  }
  throw connectionLost('the stream has no end');
}
