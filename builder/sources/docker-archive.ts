import { badInput } from '../../core/index.js';
import { DigestCheck, ociDigest, parseDockerArchiveManifest, parseOciConfig } from '../../formats/index.js';
import { chooseByTag } from './choose-image.js';
import { type FindFile, readDocumentFile, requireFile } from './image-files.js';
import type { ImageLayer, ImageSource } from './image-source.js';

/** Opens what `docker save` wrote. Its config lists the digest of every layer's tar, and so identifies the image. */
export async function openDockerArchive(find: FindFile, name: string, tag: string | undefined): Promise<ImageSource> {
  const manifest = await readDocumentFile(find, 'manifest.json', name);
  const entries = parseDockerArchiveManifest(manifest, `manifest.json in ${name}`);
  const [entry, another] = chooseByTag(entries, ({ tags }) => tags, tag, name);
  if (!entry || another) throw badInput('several-images', `${name} holds several images.`, 'Save one alone.');

  const what = `The config of ${name}`;
  const configBytes = await readDocumentFile(find, entry.configPath, name);
  const namedDigest = /(?:^|[:/])([0-9a-f]{64})(?:\.json)?$/.exec(entry.configPath)?.[1];
  if (namedDigest) new DigestCheck(`sha256:${namedDigest}`, what).update(configBytes).finish();

  const layers: ImageLayer[] = [];
  for (const path of entry.layerPaths) {
    layers.push({ ...(await requireFile(find, path, name)), digest: undefined, mediaType: '', annotations: {} });
  }
  const config = parseOciConfig(configBytes, what);
  // A manifest also parses as a config, and must not lend its image's place in the step cache.
  const identity = `config ${ociDigest(configBytes)}`;
  return { name, identity, config, layers, [Symbol.asyncDispose]: async () => {} };
}
