import { badInput } from '../errors.js';
import type { ValueParser } from './values.js';

export interface RegistryMirror {
  /** The host that it mirrors. Docker Hub when absent. */
  registry?: string;
  url: string;
}

export const hostList: ValueParser<string[]> = (value) => value.split(/[\s,]+/).filter(Boolean);

/** Each entry is `URL` or `REGISTRY=URL`. */
export const mirrorList: ValueParser<RegistryMirror[]> = (value, baseDirectory) =>
  hostList(value, baseDirectory).map((entry) => {
    const [, registry, address = ''] = /^(?:([^=/]+)=)?(.*)$/.exec(entry) ?? [];
    const url = address.includes('://') ? address : `https://${address}`;
    if (/^https?:\/\/[^@?#]+$/.test(url) && URL.canParse(url)) return { registry, url };
    // The entry is not repeated, because it may hold a password.
    throw badInput(
      'bad-mirror',
      'A mirror is not a plain HTTP or HTTPS address.',
      'Write one like https://mirror.example or ghcr.io=https://mirror.example/ghcr, and use `docker login` for credentials.',
    );
  });
