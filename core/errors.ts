/** The exit status for each kind of failure. Scripts depend on these numbers. */
export const EXIT_CODES = {
  unexpected: 1,
  'bad-input': 2,
  'not-found': 3,
  conflict: 4,
  damaged: 5,
  unavailable: 6,
  interrupted: 130,
} as const;

export type ErrorKind = keyof typeof EXIT_CODES;

/** A failure that a user can act on: `message` is the cause, `hint` the next step, and `code` is stable. */
export class SnapyardError extends Error {
  override readonly name = 'SnapyardError';

  constructor(
    readonly kind: ErrorKind,
    readonly code: string,
    message: string,
    readonly hint: string,
    cause?: unknown,
  ) {
    super(message, cause === undefined ? undefined : { cause });
  }

  get exitCode(): number {
    return EXIT_CODES[this.kind];
  }
}

type ErrorFactory = (code: string, message: string, hint: string, cause?: unknown) => SnapyardError;

function factoryFor(kind: ErrorKind): ErrorFactory {
  return (code, message, hint, cause) => new SnapyardError(kind, code, message, hint, cause);
}

export const badInput: ErrorFactory = factoryFor('bad-input');
export const notFound: ErrorFactory = factoryFor('not-found');
export const conflict: ErrorFactory = factoryFor('conflict');
export const damaged: ErrorFactory = factoryFor('damaged');
export const unavailable: ErrorFactory = factoryFor('unavailable');

export function isKind(error: unknown, kind: ErrorKind): error is SnapyardError {
  return error instanceof SnapyardError && error.kind === kind;
}

/** The `code` of a system error, such as `ENOENT`, or of a SnapyardError. */
export function errorCode(error: unknown): string | undefined {
  // Node has no name for this one.
  if (process.platform === 'linux' && error instanceof Error && 'errno' in error && error.errno === -122)
    return 'EDQUOT';
  return error instanceof Error && 'code' in error && typeof error.code === 'string' ? error.code : undefined;
}

export function errorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The cause and the next step as one text. A cause that quotes another program often has no full stop. */
export function causeAndHint({ message, hint }: Pick<SnapyardError, 'message' | 'hint'>): string {
  return `${message}${/[.!?]$/.test(message) ? '' : '.'} ${hint}`;
}

/** Gives any thrown value a kind and a next step. */
export function toSnapyardError(error: unknown): SnapyardError {
  if (error instanceof SnapyardError) return error;
  // `await using` throws this when a disposal fails after the work did.
  if (error instanceof Error && 'suppressed' in error && 'error' in error) {
    const { kind, code, message, hint } = toSnapyardError(error.suppressed);
    return new SnapyardError(kind, code, `${message} Then: ${toSnapyardError(error.error).message}`, hint, error);
  }
  const message = errorMessage(error);
  if (error instanceof Error && error.name === 'AbortError') {
    return new SnapyardError('interrupted', 'interrupted', 'Interrupted.', 'Run the command again to start over.');
  }
  // A worker that cannot start names the cause only in its message.
  const workerCause = errorCode(error) === 'ERR_WORKER_INIT_FAILED' ? /E[MN]FILE/.exec(message)?.[0] : undefined;
  switch (workerCause ?? errorCode(error)) {
    case 'ENOSPC':
    case 'EDQUOT':
      return unavailable('disk-full', `No space is left on the disk (${message}).`, 'Free some and try again.', error);
    case 'EMFILE':
    case 'ENFILE':
      return unavailable(
        'out-of-descriptors',
        `No more files can be opened (${message}).`,
        'Raise the limit on open files (ulimit -n), or run less at once.',
        error,
      );
    case 'EAGAIN':
    case 'ERR_WORKER_INIT_FAILED':
      return unavailable(
        'out-of-threads',
        `No more threads or processes can be started (${message}).`,
        'Raise the limit on them (ulimit -u, pids.max), or run less at once.',
        error,
      );
    case 'EACCES':
    case 'EPERM':
    case 'EROFS':
      return unavailable('access-denied', `Access was denied (${message}).`, 'Check its owner and mode.', error);
    default:
      return new SnapyardError('unexpected', 'unexpected', message, 'Run with --log-level debug for details.', error);
  }
}

export function isDiskFull(error: unknown): boolean {
  return toSnapyardError(error).code === 'disk-full';
}

export function isOutOfDescriptors(error: unknown): boolean {
  return toSnapyardError(error).code === 'out-of-descriptors';
}

/** An error as plain data, to cross a thread or a process. */
export interface ErrorData {
  kind: ErrorKind;
  code: string;
  message: string;
  hint: string;
}

export function errorToData(error: unknown): ErrorData {
  const { kind, code, message, hint } = toSnapyardError(error);
  return { kind, code, message, hint };
}

export function errorFromData({ kind, code, message, hint }: ErrorData): SnapyardError {
  return new SnapyardError(kind, code, message, hint);
}

/** Resolves to undefined when the operation fails with one of these system error codes. */
export async function ignoring<T>(codes: readonly string[], operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (codes.includes(errorCode(error) ?? '')) return undefined;
    throw error;
  }
}

/** A `catch` handler that gives undefined for a failure of one of these kinds, and throws any other. */
export function ignoreKinds(...kinds: ErrorKind[]): (error: unknown) => undefined {
  return (error) => {
    if (!kinds.some((kind) => isKind(error, kind))) throw error;
  };
}

/** Unwraps a value that the surrounding logic guarantees, such as an element at a checked index. */
export function present<T>(value: T | undefined): T {
  if (value === undefined) throw new Error('A value that must exist is missing.');
  return value;
}
