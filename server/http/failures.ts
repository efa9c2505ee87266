import type { Failure } from '../../client/index.js';
import { causeAndHint, type ErrorKind, SnapyardError, shortenedMessage, toSnapyardError } from '../../core/index.js';
import { NODE_TOO_SMALL } from '../../runtime/index.js';

type FailureStatus = 400 | 401 | 403 | 404 | 409 | 413 | 416 | 429 | 500 | 503;

const STATUS_OF_KIND: Record<ErrorKind, FailureStatus> = {
  'bad-input': 400,
  'not-found': 404,
  conflict: 409,
  unexpected: 500,
  damaged: 500,
  unavailable: 503,
  interrupted: 503,
};

/** Training frameworks wait for room only on a 429 that has E2B's words for it. */
const FULL_OF = new Map([
  ['node-full', 'sandboxes'],
  ['network-full', 'sandboxes'],
  ['too-many-jobs', 'builds or jobs'],
]);

/** Whether the same call may work once others have ended. */
export function isFull(errorCode: string | undefined): boolean {
  return FULL_OF.has(errorCode ?? '');
}

/** A failure whose status does not follow from its kind. */
export class HttpError extends SnapyardError {
  constructor(
    readonly status: FailureStatus,
    code: string,
    message: string,
    hint: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(status === 429 ? 'unavailable' : 'bad-input', code, message, hint);
  }
}

export function unsupported(feature: string): HttpError {
  return new HttpError(400, 'unsupported-feature', `snapyard does not support ${feature}.`, 'See docs/e2b.md.');
}

export function tooBusy(code: string, message: string, hint: string, retryAfterSeconds: number): HttpError {
  return new HttpError(429, code, message, hint, { 'retry-after': String(retryAfterSeconds) });
}

export function failureOf(thrown: unknown): Failure & { code: FailureStatus } {
  const error = toSnapyardError(thrown);
  const { kind, code } = error;
  const mayWait = isFull(code) && !error.message.startsWith(NODE_TOO_SMALL);
  const limit = mayWait ? `The maximum number of concurrent ${FULL_OF.get(code)} is reached. ` : '';
  const message = error.message.startsWith(limit) ? error.message : limit + error.message;
  const hint = kind === 'unexpected' ? "See the server's log." : error.hint;
  const status = error instanceof HttpError ? error.status : mayWait ? 429 : STATUS_OF_KIND[kind];
  return {
    code: status,
    message: causeAndHint({ message: shortenedMessage(message), hint }),
    error_code: code,
    kind,
    hint,
  };
}
