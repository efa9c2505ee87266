import {
  badInput,
  errorCode,
  errorMessage,
  KiB,
  memberOf,
  notFound,
  SnapyardError,
  textOf,
  tryParseJson,
  unavailable,
} from '../core/index.js';
import type { Reply } from './reply.js';

/** A failure that may pass if the request is sent again. */
export class TransientFailure extends SnapyardError {
  constructor(
    code: string,
    message: string,
    hint: string,
    /** What the server asked for in `Retry-After`. */
    readonly waitMs?: number,
  ) {
    super('unavailable', code, message, hint);
  }
}

/** A server's words, made safe for a terminal. */
function oneLine(text: string): string {
  return text
    .slice(0, 300)
    .replace(/[\p{C}\s]+/gu, ' ')
    .trim();
}

async function statusWithReason(reply: Reply): Promise<string> {
  const body = tryParseJson(await reply.bytes(16 * KiB).then(String, () => ''));
  const first = memberOf(memberOf(body, 'errors'), '0');
  const reason = textOf(first, 'message') || textOf(first, 'code');
  return reason ? `${reply.status}, ${oneLine(reason)}` : String(reply.status);
}

/** A registry's notices, such as that an image is deprecated. */
export function warningsOf(reply: Reply): string[] {
  const warnings = (reply.header('warning') ?? '').matchAll(/299 - "((?:[^"\\]|\\.)*)"/g);
  return Array.from(warnings, ([, text = '']) => oneLine(text.replace(/\\(.)/g, '$1')));
}

function retryAfterMs(reply: Reply): number | undefined {
  const value = reply.header('retry-after') ?? '';
  const waitMs = /^\d+$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now();
  return waitMs >= 0 ? waitMs : undefined;
}

/** The error for a reply that is no success. `what` is the thing that was asked for. */
export async function refusal(reply: Reply, registryHost: string, what: string): Promise<SnapyardError> {
  const { status, url } = reply;
  const reason = await statusWithReason(reply);
  const waitMs = retryAfterMs(reply);
  const login = `\`docker login ${registryHost}\``;
  if (status === 429) {
    const wait = waitMs === undefined ? 'Wait' : `Wait ${Math.ceil(waitMs / 1000)} s`;
    const hint = `${wait}, raise the limit with ${login}, or set --registry-mirrors.`;
    return new TransientFailure(
      'registry-rate-limit',
      `${url.host} limits the rate of requests (${reason}).`,
      hint,
      waitMs,
    );
  }
  if (status === 408 || (status >= 500 && status !== 501)) {
    return new TransientFailure(
      'registry-failing',
      `${url.host} failed on ${what} (${reason}).`,
      'Try again later.',
      waitMs,
    );
  }
  if (status === 401 || status === 403) {
    // Registries answer so for names that do not exist, too.
    return unavailable(
      'registry-denied',
      `${url.host} denied access to ${what} (${reason}).`,
      `Check the name, or run ${login}.`,
    );
  }
  if (status === 404) {
    return notFound('image-not-found', `${url.host} does not have ${what} (${reason}).`, 'Check the name and the tag.');
  }
  return unavailable('registry-refused', `${url.host} refused ${what} (${reason}).`, "See the registry's log for why.");
}

/** Whether the other end answered a TLS greeting with something else, as a plain HTTP server does. */
export function isNotTls(error: unknown): boolean {
  return /^(EPROTO|ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG))$/.test(errorCode(error) ?? '');
}

/** The error for a request that got no whole reply. */
export function connectionFailure(error: unknown, host: string): SnapyardError {
  if (error instanceof SnapyardError) return error;
  const code = errorCode(error) ?? '';
  const reason = oneLine(code.startsWith('ERR_SSL') ? code : errorMessage(error) || code);
  if (isNotTls(error)) {
    return badInput(
      'registry-not-https',
      `${host} does not speak HTTPS.`,
      `To allow plain HTTP, set --insecure-registries ${host}.`,
    );
  }
  if (/CERT|UNABLE_TO_VERIFY|ERR_OSSL/.test(code)) {
    return unavailable(
      'registry-certificate',
      `No trusted connection to ${host} could be made (${reason}).`,
      `Give its certificate authority with --registry-ca, or put its certificates in /etc/docker/certs.d/${host}/.`,
    );
  }
  return new TransientFailure(
    'registry-unreachable',
    `The connection to ${host} failed (${reason}).`,
    'Check the address, the network and any proxy, then try again.',
  );
}
