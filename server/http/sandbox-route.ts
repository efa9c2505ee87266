import type { IncomingMessage } from 'node:http';
import { ENVD_PORT, SANDBOX_ID_HEADER, SANDBOX_PORT_HEADER } from '../../client/index.js';
import { headerOf } from './plain-http.js';

/** The id's fixed length keeps a daemon's own name, such as `1-api.example.com`, from being taken for a sandbox. */
const SANDBOX_HOST = /^(\d+)-([a-z0-9]{20})(?:[.:]|$)/;

export interface SandboxRoute {
  id: string;
  /** NaN when the request gives no valid port. */
  port: number;
}

/** The sandbox that a request names, as `<port>-<id>.<any domain>` or else in the routing headers. */
export function sandboxRouteOf(request: Pick<IncomingMessage, 'headers'>): SandboxRoute | undefined {
  const [, hostPort, hostId] = SANDBOX_HOST.exec(request.headers.host?.toLowerCase() ?? '') ?? [];
  const id = hostId ?? headerOf(request, SANDBOX_ID_HEADER);
  if (id === undefined) return undefined;
  const port = hostPort ?? headerOf(request, SANDBOX_PORT_HEADER) ?? String(ENVD_PORT);
  return { id, port: /^[1-9]\d*$/.test(port) && Number(port) <= 0xffff ? Number(port) : Number.NaN };
}
