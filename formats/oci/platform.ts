import { badInput, shortened } from '../../core/index.js';

export interface Platform {
  os: string;
  architecture: string;
  variant?: string | undefined;
}

const ARCHITECTURE_ALIASES = new Map([
  ['x64', 'amd64'],
  ['x86_64', 'amd64'],
  ['aarch64', 'arm64'],
  ['ia32', '386'],
  ['i386', '386'],
]);

/** What an image that names no variant is taken to be. */
const BASE_VARIANTS = new Map([
  ['amd64', 'v1'],
  ['arm64', 'v8'],
  ['arm', 'v7'],
]);

function architectureOf(name: string): string {
  return ARCHITECTURE_ALIASES.get(name) ?? name;
}

/** Guests run Linux, whatever the host runs. */
export function hostPlatform(): Platform {
  return { os: 'linux', architecture: architectureOf(process.arch) };
}

export function parsePlatform(text: string): Platform {
  const [, os, architecture, variant] = /^(\w+)\/(\w+)(?:\/([\w.]+))?$/.exec(text.toLowerCase()) ?? [];
  if (os === undefined || architecture === undefined) {
    throw badInput('bad-platform', `${JSON.stringify(text)} is not a platform.`, 'Write one like linux/amd64.');
  }
  return { os, architecture: architectureOf(architecture), variant };
}

export function formatPlatform({ os, architecture, variant }: Platform): string {
  return [os, architecture, variant].filter(Boolean).join('/');
}

function variantOf({ architecture, variant }: Platform): string | undefined {
  return variant || BASE_VARIANTS.get(architectureOf(architecture));
}

/** A wanted platform without a variant accepts any. */
export function platformMatches(offered: Platform, wanted: Platform): boolean {
  return (
    offered.os === wanted.os &&
    architectureOf(offered.architecture) === architectureOf(wanted.architecture) &&
    (!wanted.variant || variantOf(offered) === wanted.variant)
  );
}

export function missingPlatform(what: string, wanted: Platform, offered: readonly Platform[]): Error {
  const names = [...new Set(offered.map(formatPlatform))];
  return badInput(
    'missing-platform',
    `${what} has no image for ${formatPlatform(wanted)}.`,
    names.length > 0
      ? `Choose one with --platform: ${shortened(names.join(', '), 500)}.`
      : 'It holds no image that can be built.',
  );
}

/** The entry that names the platform, if one does. */
export function choosePlatform<Entry extends { platform?: Platform | undefined }>(
  entries: readonly Entry[],
  wanted: Platform,
): Entry | undefined {
  const matching = entries.filter(({ platform }) => platform && platformMatches(platform, wanted));
  return matching.find(({ platform }) => platform && variantOf(platform) === variantOf(wanted)) ?? matching[0];
}
