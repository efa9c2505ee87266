import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { badInput, notFound } from '../../core/index.js';
import { missingPlatform, platformMatches } from '../../formats/index.js';
import type { ImageSource, SourceOptions } from './image-source.js';
import { type ImageFormat, type LocalImage, openLocalSource } from './local-source.js';
import { openRegistrySource } from './registry-source.js';

const TRANSPORTS: Array<[prefix: string, format: ImageFormat]> = [
  ['oci:', 'oci'],
  ['oci-archive:', 'oci'],
  ['docker-archive:', 'docker'],
];

/** What can only be a path, so that a mistyped one is not sent to a registry. */
const PATH_SHAPE = /^[./~]|\.(tar|tgz|txz|gz|xz|bz2|zst|oci)(:|$)/;

export function looksLikePath(text: string): boolean {
  return (
    !text.startsWith('docker://') && (PATH_SHAPE.test(text) || TRANSPORTS.some(([prefix]) => text.startsWith(prefix)))
  );
}

/** Paths and tags may both hold colons, so the longest path that exists wins. */
function splitTag(text: string, baseDir: string | undefined): Pick<LocalImage, 'path' | 'tag'> | undefined {
  for (let end = text.length; end > 0; end = text.lastIndexOf(':', end - 1)) {
    const path = baseDir === undefined ? text.slice(0, end) : resolve(baseDir, text.slice(0, end));
    if (existsSync(path)) return { path, tag: text.slice(end + 1) || undefined };
  }
  return undefined;
}

/** Undefined when the text names an image in a registry. A relative path starts at `baseDir`. */
export function findLocalImage(text: string, baseDir?: string): LocalImage | undefined {
  if (text === '') throw badInput('bad-source', 'The source is empty.', 'Give a path, or the name of an image.');
  if (text.startsWith('docker://')) return undefined;
  const [prefix = '', format] = TRANSPORTS.find(([start]) => text.startsWith(start)) ?? [];
  const rest = text.slice(prefix.length);
  const found = splitTag(rest, baseDir);
  if (found) return { ...found, format };
  if (!looksLikePath(text)) return undefined;
  throw notFound('source-not-found', `${rest} does not exist.`, 'Check the path.');
}

export async function openSource(image: LocalImage | string, options: SourceOptions): Promise<ImageSource> {
  const source =
    typeof image === 'string' ? await openRegistrySource(image, options) : await openLocalSource(image, options);
  const { platform } = source.config;
  const wanted = options.platform ?? { ...platform, os: 'linux' };
  if (platformMatches(platform, wanted)) return source;
  await source[Symbol.asyncDispose]();
  throw missingPlatform(source.name, wanted, [platform]);
}
