// How a SnapyardError crosses HTTP. The E2B SDKs read `code` and `message`; our own client reads the rest.
import { z } from 'zod';
import { type ErrorKind, EXIT_CODES, SnapyardError } from '../../core/index.js';

export const Failure = z
  .object({
    code: z.number().describe('The HTTP status.'),
    message: z.string().describe('The cause, followed by the hint.'),
    error_code: z.string().optional().describe('A stable name for the cause.'),
    kind: z.string().optional().describe(Object.keys(EXIT_CODES).join(', ')),
    hint: z.string().optional().describe('What to do next.'),
  })
  .meta({ id: 'Failure' });
export type Failure = z.output<typeof Failure>;

export function isErrorKind(value: unknown): value is ErrorKind {
  return typeof value === 'string' && Object.hasOwn(EXIT_CODES, value);
}

export function errorOfFailure({
  code,
  message,
  error_code,
  kind = '',
  hint = 'Check --server.',
}: Failure): SnapyardError {
  const cause = message.endsWith(` ${hint}`) ? message.slice(0, -hint.length - 1) : message;
  // An interruption over there is an outage here.
  const ownKind = isErrorKind(kind) && kind !== 'interrupted' ? kind : 'unavailable';
  return new SnapyardError(ownKind, error_code ?? `http-${code}`, cause, hint);
}
