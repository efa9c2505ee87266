import { type Settings, unavailable } from '../core/index.js';
import type { EndpointAddress } from './endpoint.js';
import { canonicalHost, DOCKER_HUB, type ImageName, isLoopback, parseImageName } from './image-name.js';

/** Other spellings of this machine, as a URL normalises them. */
const OTHER_LOCAL_HOSTS = /^(0\.0\.0\.0|\[::\]|\[::ffff:(7f[0-9a-f]{2}:[0-9a-f]+|0:0)\]|(.+\.)?localhost\.?)$/;

export type RegistrySettings = Pick<
  Settings,
  'registryMirrors' | 'registryMirrorsOnly' | 'registryCa' | 'insecureRegistries'
>;

export function ownAddress({ host, path }: ImageName, settings: RegistrySettings): EndpointAddress {
  const base = new URL(`https://${host === DOCKER_HUB ? 'registry-1.docker.io' : host}/v2/${path}/`);
  return { host, base, mayBePlain: isListedInsecure(host, settings) || isLoopback(base) };
}

function isListedInsecure(host: string, { insecureRegistries = [] }: RegistrySettings): boolean {
  return insecureRegistries.some((insecure) => canonicalHost(insecure) === host);
}

/** Whether pulling an image would call a port on this machine that the settings do not name as a registry. */
export function isOnUnlistedLocalPort(image: string, settings: RegistrySettings): boolean {
  const { host, base } = ownAddress(parseImageName(image), settings);
  return (isLoopback(base) || OTHER_LOCAL_HOSTS.test(base.hostname)) && !isListedInsecure(host, settings);
}

/** Where to look for an image, in order: its registry's mirrors, then the registry. */
export function pullAddresses(name: ImageName, settings: RegistrySettings): EndpointAddress[] {
  const mirrors = (settings.registryMirrors ?? [])
    .filter(({ registry }) => canonicalHost(registry ?? DOCKER_HUB) === name.host)
    .map(({ url }) => {
      // A mirror's path is a prefix of the image's, as in the proxy projects of Harbor and Artifactory.
      const { origin, host, pathname } = new URL(url);
      const prefix = pathname.replace(/^\/v2(?=\/|$)/, '').replace(/\/$/, '');
      return { host, base: new URL(`${origin}/v2${prefix}/${name.path}/`), mayBePlain: false, mirrorOf: name.host };
    });
  const own = ownAddress(name, settings);
  if (!settings.registryMirrorsOnly) return [...mirrors, own];
  if (mirrors.length > 0) return mirrors;
  if (isLoopback(own.base)) return [own];
  throw unavailable(
    'no-mirror',
    `${name.host} has no mirror, and --registry-mirrors-only forbids asking it for ${name.path}.`,
    `Add one with --registry-mirrors ${name.host}=URL.`,
  );
}
