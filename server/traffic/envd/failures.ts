// envd has two shapes of error: Connect's has a word for its code, and the plain routes' has the HTTP status.

import { EXIT_STATUS_TRAILER } from '../../../client/index.js';
import { type ErrorKind, errorCode, log, shortenedMessage, toSnapyardError } from '../../../core/index.js';
import { CommandNotStarted } from '../../../runtime/index.js';
import { Refusal } from '../../http/plain-http.js';

const CONNECT_STATUS = {
  invalid_argument: 400,
  failed_precondition: 400,
  unauthenticated: 401,
  permission_denied: 403,
  not_found: 404,
  already_exists: 409,
  resource_exhausted: 429,
  canceled: 499,
  internal: 500,
  unimplemented: 501,
  unavailable: 503,
  deadline_exceeded: 504,
} as const;

export type ConnectCode = keyof typeof CONNECT_STATUS;

const BY_CODE: Record<string, ConnectCode> = {
  'unknown-user': 'unauthenticated',
  'unknown-group': 'unauthenticated',
  'message-too-large': 'resource_exhausted',
  'watch-overflow': 'internal',
  EACCES: 'permission_denied',
  EPERM: 'permission_denied',
  EROFS: 'permission_denied',
  EEXIST: 'already_exists',
  EPIPE: 'failed_precondition',
  ENOSPC: 'resource_exhausted',
  EDQUOT: 'resource_exhausted',
  EMFILE: 'resource_exhausted',
  ENOMEM: 'resource_exhausted',
  EAGAIN: 'resource_exhausted',
  EIO: 'internal',
};

const BY_KIND: Record<ErrorKind, ConnectCode> = {
  'bad-input': 'invalid_argument',
  'not-found': 'not_found',
  conflict: 'failed_precondition',
  unavailable: 'unavailable',
  interrupted: 'canceled',
  damaged: 'internal',
  unexpected: 'internal',
};

const BY_STATUS: Record<number, ConnectCode> = { 401: 'unauthenticated', 404: 'unimplemented', 502: 'unavailable' };

export class ConnectError extends Error {
  constructor(
    readonly code: ConnectCode,
    message: string,
    readonly metadata?: Record<string, string[]>,
  ) {
    super(shortenedMessage(message));
  }

  get status(): number {
    return CONNECT_STATUS[this.code];
  }

  get body(): object {
    return { code: this.code, message: this.message };
  }
}

export function toConnectError(error: unknown): ConnectError {
  if (error instanceof ConnectError) return error;
  if (error instanceof Refusal) return new ConnectError(BY_STATUS[error.status] ?? 'invalid_argument', error.message);
  if (error instanceof CommandNotStarted) {
    const code = error.step === 'user' || error.step === 'group' ? 'unauthenticated' : 'invalid_argument';
    return new ConnectError(code, error.message, { [EXIT_STATUS_TRAILER]: [String(error.status)] });
  }
  const { kind, code, message } = toSnapyardError(error);
  if (kind !== 'unexpected') return new ConnectError(BY_CODE[code] ?? BY_KIND[kind], message);
  log.error(`An envd request failed: ${message}`);
  return new ConnectError('internal', "The request failed unexpectedly. See the daemon's log.");
}

export function toRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  const { status, message } = toConnectError(error);
  return new Refusal(['ENOSPC', 'EDQUOT'].includes(errorCode(error) ?? '') ? 507 : status, message);
}
