// How the caller reached this server, which is also how it can reach what the server points it to.
import { isIP } from 'node:net';
import type { HonoRequest } from 'hono';

export function originOf(request: HonoRequest): string {
  const { protocol, host } = new URL(request.url);
  const scheme = /^https?\b/.exec(request.header('x-forwarded-proto') ?? protocol)?.[0] ?? 'http';
  return `${scheme}://${/^[\w.:[\]-]+/.exec(request.header('x-forwarded-host') ?? '')?.[0] ?? host}`;
}

/** An address has no subdomains, so `localhost` stands in. Giving no domain would send the SDKs to E2B's own. */
export function domainOf(request: HonoRequest): string {
  const { hostname, host, port } = URL.parse(originOf(request)) ?? new URL(request.url);
  return isIP(hostname.replace(/^\[|\]$/g, '')) ? `localhost${port && `:${port}`}` : host;
}
