import { badInput } from '../core/index.js';
import { OCI_DIGEST_SHAPE } from '../formats/index.js';

export const DOCKER_HUB = 'docker.io';
const DOCKER_HUB_ALIASES = ['index.docker.io', 'registry-1.docker.io', 'registry.hub.docker.com'];

const HOST_SHAPE = /^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\[[0-9a-f:]+\])(:\d{1,5})?$/;
const COMPONENT_SHAPE = /^[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*$/;
const TAG_SHAPE = /^\w[\w.-]{0,127}$/;
const MAX_PATH_LENGTH = 255;

export interface ImageName {
  /** With its port, if it has one. */
  host: string;
  /** Such as `library/python`. */
  path: string;
  tag: string | undefined;
  /** Beats the tag. */
  digest: string | undefined;
}

/** Docker Hub goes by several names. */
export function canonicalHost(host: string): string {
  return DOCKER_HUB_ALIASES.includes(host.toLowerCase()) ? DOCKER_HUB : host.toLowerCase();
}

export function isLoopback({ hostname }: URL): boolean {
  return hostname === 'localhost' || hostname === '[::1]' || /^127(\.\d+){3}$/.test(hostname);
}

/** Reads `[docker://][HOST/]PATH[:TAG][@DIGEST]` as Docker does. */
export function parseImageName(text: string): ImageName {
  // Such a name is not repeated in the error, because it may hold a password.
  if (/@.*\//.test(text)) {
    throw badInput('bad-image-name', 'An image name cannot hold a user or a password.', 'Use `docker login` instead.');
  }
  const refuse = (fault: string): Error =>
    badInput(
      'bad-image-name',
      `${JSON.stringify(text)} is not an image name: ${fault}.`,
      'Write one like python:3.12 or docker://registry.example/team/app:v1.',
    );
  const [name = '', digest, ...surplus] = text.replace(/^docker:\/\//, '').split('@');
  const colon = name.lastIndexOf(':');
  const tag = colon > name.lastIndexOf('/') ? name.slice(colon + 1) : undefined;
  const components = (tag === undefined ? name : name.slice(0, colon)).split('/');
  const startsWithHost = components.length > 1 && /[.:A-Z]|^localhost$/.test(components[0] ?? '');
  const host = canonicalHost((startsWithHost && components.shift()) || DOCKER_HUB);
  if (host === DOCKER_HUB && components.length === 1) components.unshift('library');
  const path = components.join('/');

  if (!HOST_SHAPE.test(host) || !URL.canParse(`https://${host}`)) throw refuse('its host is not valid');
  if (path.length > MAX_PATH_LENGTH) throw refuse(`its path is over ${MAX_PATH_LENGTH} characters`);
  if (!components.every((component) => COMPONENT_SHAPE.test(component))) {
    throw refuse('its path may hold only lower-case letters and digits, joined by ". _ - /"');
  }
  if (tag !== undefined && !TAG_SHAPE.test(tag)) throw refuse('its tag is not valid');
  if (surplus.length > 0 || (digest !== undefined && !OCI_DIGEST_SHAPE.test(digest))) {
    throw refuse('its digest is not valid');
  }
  return { host, path, tag: tag ?? (digest === undefined ? 'latest' : undefined), digest };
}

export function formatImageName({ host, path, tag, digest }: ImageName): string {
  return `${host}/${path}${tag === undefined ? '' : `:${tag}`}${digest === undefined ? '' : `@${digest}`}`;
}
