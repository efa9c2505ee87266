import { isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { badInput, type ListenAddress } from '../core/index.js';

/** Reads `HOST:PORT` or `[IPv6]:PORT`. The port may be left out only where there is a default. */
export function parseAddress(text: string, defaultPort?: number): ListenAddress | undefined {
  const [, bracketed, plain, digits] = /^(?:\[([\da-f:.]+)\]|([\w.-]{1,100}))(?::(\d{1,5}))?$/i.exec(text) ?? [];
  const host = bracketed !== undefined && isIPv6(bracketed) ? bracketed : plain;
  const port = digits === undefined ? defaultPort : Number(digits);
  return host === undefined || port === undefined || port > 65_535 ? undefined : { host: host.toLowerCase(), port };
}

export function parseAddressSetting(flag: string, text: string, defaultPort?: number): ListenAddress {
  const address = parseAddress(text, defaultPort);
  if (address) return address;
  throw badInput('bad-address', `${flag}: ${JSON.stringify(text)} is not an address.`, 'Write one like 10.0.0.5:7946.');
}

export function formatAddress({ host, port }: ListenAddress): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}

/** A listener on every interface is reached at the machine's first address that is not loopback. */
export function reachableHost(listenHost: string): string {
  if (listenHost !== '0.0.0.0' && listenHost !== '::') return listenHost;
  const addresses = Object.values(networkInterfaces()).flatMap((list) => list ?? []);
  const usable = addresses.filter(({ internal, scopeid }) => !internal && !scopeid);
  const chosen = usable.find(({ family }) => family === 'IPv4') ?? (listenHost === '::' ? usable[0] : undefined);
  return chosen?.address ?? '127.0.0.1';
}
