import type { IncomingMessage, ServerResponse } from 'node:http';
import { posix } from 'node:path';
import { badRequest } from '../../../client/index.js';
import type { GuestFiles } from '../../../runtime/index.js';
import type { RunningSandbox } from '../sandbox-source.js';

/** Four times what Linux takes, as `..` may shorten it. Resolving a path takes time that grows faster than it. */
const MAX_PATH_CHARACTERS = 16_384;

/** One request to envd, once its token is checked and its sandbox runs. */
export interface Call {
  sandboxId: string;
  sandbox: RunningSandbox;
  /** The one that the request names, or else the sandbox's default. */
  user: string | undefined;
  request: IncomingMessage;
  response: ServerResponse;
  query: URLSearchParams;
  /** Aborts when the client has gone. */
  signal: AbortSignal;
}

export type Route = (call: Call) => Promise<void>;

/** As in E2B's own envd, the user owns what is made but does not limit access: the caller could as well name root. */
export function openFiles({ sandbox, user, signal }: Call): Promise<GuestFiles> {
  return sandbox.agent.files({ user, privileged: true, signal });
}

/** Gives a path that is absolute, or else relative to the user's home. Empty means the sandbox's working directory. */
export function withoutTilde(call: Call, path: string | undefined): string {
  if (path && path.length > MAX_PATH_CHARACTERS) throw badRequest(`A path is over ${MAX_PATH_CHARACTERS} characters.`);
  if (path && /^~[^/]/.test(path)) throw badRequest(`Only the user's own home can be written as "~", not "${path}".`);
  return (path || call.sandbox.defaults.cwd || '').replace(/^~\/*/, '');
}

export function resolvePath(call: Call, files: GuestFiles, path: string | undefined): string {
  return posix.resolve('/', files.user.home, withoutTilde(call, path));
}
