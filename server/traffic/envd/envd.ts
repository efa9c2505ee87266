import type { IncomingMessage, ServerResponse } from 'node:http';
import { ACCESS_TOKEN_HEADER } from '../../../client/index.js';
import {
  headerOf,
  isSameSecret,
  Refusal,
  sandboxNotFound,
  sendJson,
  signalOfClose,
  splitTarget,
} from '../../http/plain-http.js';
import type { SandboxAccess, SandboxSource } from '../sandbox-source.js';
import type { Route } from './call.js';
import { endStream, isStreamRequest } from './connect-rpc.js';
import { download } from './download.js';
import { toConnectError, toRefusal } from './failures.js';
import { FILESYSTEM_ROUTES } from './filesystem.js';
import { PROCESS_ROUTES } from './processes.js';
import { checkSignature, invalidSignature, isSignedFileRequest, signatureTest } from './signature.js';
import { receiveTree, sendTree } from './tree-routes.js';
import { upload } from './upload.js';
import { watchRoutes } from './watching.js';

/** The version of E2B's envd whose features are all here. The SDKs turn features on by it. */
export const ENVD_VERSION = '0.6.4';

/** E2B's envd protocol, translated for each sandbox's agent. */
export class Envd {
  readonly #routes = new Map<string, Route>(
    Object.entries({
      ...PROCESS_ROUTES,
      ...FILESYSTEM_ROUTES,
      ...watchRoutes(),
      'GET /files': download,
      'HEAD /files': download,
      'POST /files': upload,
      'GET /snapyard/tree': sendTree,
      'POST /snapyard/tree': receiveTree,
    }),
  );

  constructor(private readonly sandboxes: SandboxSource) {}

  /** `sandboxId` is undefined for a signed URL that names none. Never rejects. */
  async serve(sandboxId: string | undefined, request: IncomingMessage, response: ServerResponse): Promise<void> {
    const abandoned = signalOfClose(response);
    // The SDKs also run in browsers. No cookie opens envd, so any origin may ask.
    response.setHeader('access-control-allow-origin', '*');
    try {
      if (request.method === 'OPTIONS') allowPreflight(request, response);
      else await this.#serve(sandboxId ?? this.#signerOf(request), request, response, abandoned);
    } catch (error) {
      if (!request.socket.destroyed) sendFailure(error, request, response);
    }
    // Discards what is left of a refused body, so that the connection can carry the next request.
    request.removeAllListeners('readable').resume();
  }

  #signerOf(request: IncomingMessage): string {
    const isSigner = signatureTest(request);
    for (const { id, token } of this.sandboxes.accessTokens()) if (isSigner(token)) return id;
    throw invalidSignature();
  }

  async #serve(id: string, request: IncomingMessage, response: ServerResponse, signal: AbortSignal): Promise<void> {
    const { path, query } = splitTarget(request);
    const access = await this.sandboxes.find(id);
    if (!access) throw sandboxNotFound(id);
    if (path === '/health') {
      // Anyone may ask, but only the token wakes a sandbox.
      const isAlive = access.isRunning || (hasToken(request, access) && (await this.sandboxes.reach(id, signal)));
      if (!isAlive) throw sandboxNotFound(id);
      response.writeHead(204, { 'cache-control': 'no-store' }).end();
      return;
    }
    authorize(request, access);
    const route = this.#routes.get(`${request.method} ${path}`);
    if (!route) throw new Refusal(404, `envd has no route ${request.method} ${path}`);
    const sandbox = await this.sandboxes.reach(id, signal);
    if (!sandbox) throw sandboxNotFound(id);
    // A signature covers the user in the query, so /files may take it from nowhere else.
    const user = (isRpc(request) ? basicUserOf(request) : query.get('username')) || sandbox.defaults.user;
    await route({ sandboxId: id, sandbox, user, request, response, query, signal });
  }
}

function isRpc(request: IncomingMessage): boolean {
  return /^\/\w+\.\w+\//.test(request.url ?? '');
}

function hasToken(request: IncomingMessage, { accessToken }: SandboxAccess): boolean {
  return accessToken === undefined || isSameSecret(headerOf(request, ACCESS_TOKEN_HEADER), accessToken);
}

function authorize(request: IncomingMessage, access: SandboxAccess): void {
  if (hasToken(request, access)) return;
  if (access.accessToken !== undefined && !(ACCESS_TOKEN_HEADER in request.headers) && isSignedFileRequest(request)) {
    checkSignature(request, access.accessToken);
    return;
  }
  throw new Refusal(401, "The sandbox's access token is missing or wrong");
}

/** The header only picks a user, and is no credential. A password is taken as a group, which allows `1000:1000`. */
function basicUserOf(request: IncomingMessage): string | undefined {
  const [, encoded] = /^basic +(\S+)$/i.exec(request.headers.authorization ?? '') ?? [];
  return encoded && Buffer.from(encoded, 'base64').toString().replace(/:$/, '');
}

function allowPreflight(request: IncomingMessage, response: ServerResponse): void {
  response.writeHead(204, {
    'access-control-allow-methods': 'GET, HEAD, POST',
    'access-control-allow-headers': headerOf(request, 'access-control-request-headers') ?? '*',
    'access-control-max-age': '7200',
  });
  response.end();
}

function sendFailure(error: unknown, request: IncomingMessage, response: ServerResponse): void {
  const isMissingSandbox = error instanceof Refusal && error.status === 502;
  if (isStreamRequest(request) && !isMissingSandbox) {
    endStream(response, error);
  } else if (response.headersSent) {
    response.destroy();
  } else {
    const { status, body } = isRpc(request) && !isMissingSandbox ? toConnectError(error) : toRefusal(error);
    sendJson(response, status, body);
  }
}
