import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { badInput } from '../errors.js';
import { parseInteger } from '../units.js';

/** Turns a setting's text into its value. Relative paths start at `baseDirectory`. */
export type ValueParser<T> = (text: string, baseDirectory: string) => T;

export const text: ValueParser<string> = (value) => value;

export const count: ValueParser<number> = (value) => parseInteger(value);

export const positiveCount: ValueParser<number> = (value) => parseInteger(value, 1);

export interface ListenAddress {
  host: string;
  port: number;
}

/** `HOST:PORT`, with an IPv6 address in brackets. A port alone is on loopback, and port 0 is any that is free. */
export const listenAddress: ValueParser<ListenAddress> = (value) => {
  const [, ipv6, name, port] = /^(?:(?:\[([\w:.%]+)\]|([\w.-]*)):)?(\d{1,5})$/.exec(value) ?? [];
  if (Number(port) <= 0xffff) return { host: ipv6 ?? (name || '127.0.0.1'), port: Number(port) };
  throw badInput('bad-address', `${JSON.stringify(value)} is not an address.`, 'Write HOST:PORT, like 127.0.0.1:8000.');
};

export const path: ValueParser<string> = (value, baseDirectory) =>
  value === '~' || value.startsWith('~/') ? join(homedir(), value.slice(1)) : resolve(baseDirectory, value);

/** A folder, or an `s3://bucket/prefix` address. */
export const repositoryLocation: ValueParser<string> = (value, baseDirectory) => {
  const scheme = /^([a-z][a-z0-9+.-]*):\/\//i.exec(value)?.[1]?.toLowerCase();
  if (scheme === undefined && /^s3:/i.test(value)) {
    throw badInput(
      'bad-repository',
      'An S3 address starts with s3://.',
      'Write s3://bucket/prefix, or ./ before a folder.',
    );
  }
  if (scheme === undefined) return path(value, baseDirectory);
  if (scheme === 's3') return `s3${value.slice(2)}`;
  throw badInput('bad-repository', `${scheme}:// is not a kind of repository.`, 'Give a folder or s3://bucket/prefix.');
};

export const onOrOff: ValueParser<boolean> = (value) => {
  if (/^(on|true|yes|1)$/i.test(value)) return true;
  if (/^(off|false|no|0)$/i.test(value)) return false;
  throw badInput('bad-switch', `${JSON.stringify(value)} is neither on nor off.`, 'Write on or off.');
};

export function oneOf<const T extends string>(choices: readonly T[]): ValueParser<T> {
  return (value) => {
    const choice = choices.find((candidate) => candidate === value.toLowerCase());
    if (choice !== undefined) return choice;
    throw badInput('bad-choice', `${JSON.stringify(value)} is not a choice here.`, `Use ${choices.join(', ')}.`);
  };
}

/** The address of a server, with no path. Without a scheme it is plain HTTP. */
export function origin(value: string): string {
  const url = URL.parse(value.includes('://') ? value : `http://${value}`);
  if (url && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
  throw badInput('bad-address', `${JSON.stringify(value)} is not a server's address.`, 'Write http://HOST:PORT.');
}

export const originList: ValueParser<string[]> = (value) => [
  ...new Set(value.split(',').map((item) => origin(item.trim()))),
];
