import { getSystemErrorMap } from 'node:util';
import { type ErrorKind, SnapyardError, unavailable } from '../../core/index.js';
import type { Step } from './protocol.js';

/** Errors that Node's table lacks. */
const OTHER_ERRORS: Record<number, [string, string]> = {
  8: ['ENOEXEC', 'exec format error'],
  74: ['EBADMSG', 'a checksum is wrong'],
  80: ['ELIBBAD', 'damaged shared library'],
  117: ['EUCLEAN', 'the file system is damaged'],
  122: ['EDQUOT', 'disk quota exceeded'],
};

const KINDS: Record<string, ErrorKind> = {
  ENOENT: 'not-found',
  ESRCH: 'not-found',
  ENOSPC: 'unavailable',
  EDQUOT: 'unavailable',
  ENOMEM: 'unavailable',
  EMFILE: 'unavailable',
  ENFILE: 'unavailable',
  EAGAIN: 'unavailable',
  EIO: 'unavailable',
  ECONNREFUSED: 'unavailable',
};

/** A request that the guest's kernel refused. `code` is the error's name, such as `ENOENT`. */
export class GuestError extends SnapyardError {
  constructor(
    code: string,
    readonly reason: string,
    readonly step: Step,
    action: string,
  ) {
    const kind = step === 'call' ? (KINDS[code] ?? 'bad-input') : 'bad-input';
    const hint =
      kind === 'unavailable'
        ? 'Check what the guest is doing, and its resources.'
        : 'Check it against what the guest has.';
    super(kind, code, `Cannot ${action} in the guest: ${reason}.`, hint);
  }
}

/** A command that never ran. `status` is what a shell would exit with: 127 if it was not found, else 126. */
export class CommandNotStarted extends GuestError {
  get status(): number {
    return this.step === 'exec' && this.code === 'ENOENT' ? 127 : 126;
  }

  override get exitCode(): number {
    return this.status;
  }
}

export function guestError(errorNumber: number, step: Step, action: string): GuestError {
  if (step === 'user') return new GuestError('unknown-user', 'the user is not in /etc/passwd', step, action);
  if (step === 'group') return new GuestError('unknown-group', 'the group is not in /etc/group', step, action);
  const known = getSystemErrorMap().get(-errorNumber) ?? OTHER_ERRORS[errorNumber];
  const [code, reason] = known ?? ['EUNKNOWN', `error ${errorNumber}`];
  return new GuestError(code, reason, step, action);
}

export function brokenProtocol(detail: string): SnapyardError {
  const message = `The guest agent broke its protocol: ${detail}.`;
  return unavailable('agent-protocol', message, 'Something in the guest has tampered with it. Start a new one.');
}

export function disconnected(cause?: unknown): SnapyardError {
  const hint = 'The guest was paused or has stopped. Resume it, or start a new one.';
  return unavailable('agent-disconnected', 'The connection to the guest agent was lost.', hint, cause);
}

export function timedOut(action: string, timeoutMs: number, cause?: unknown): SnapyardError {
  const message = `The guest agent did not answer within ${timeoutMs / 1000} s when asked to ${action}.`;
  return unavailable('agent-timeout', message, 'The guest is stuck or overloaded. Try again, or restart it.', cause);
}
