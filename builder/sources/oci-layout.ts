import { badInput } from '../../core/index.js';
import {
  type Descriptor,
  hostPlatform,
  imageEntries,
  type Platform,
  parseManifest,
  parseOciConfig,
  readDocument,
  resolveManifest,
} from '../../formats/index.js';
import { chooseByTag } from './choose-image.js';
import { type FindFile, readDocumentFile, requireFile } from './image-files.js';
import type { ImageLayer, ImageSource } from './image-source.js';

const TAG_ANNOTATIONS = ['org.opencontainers.image.ref.name', 'io.containerd.image.name'];

const blobName = ({ digest }: Descriptor): string => `blobs/${digest.replace(':', '/')}`;
const tagsOf = ({ annotations }: Descriptor): string[] => TAG_ANNOTATIONS.flatMap((key) => annotations[key] ?? []);

export async function readLayoutIndex(find: FindFile, name: string): Promise<Descriptor[]> {
  const index = parseManifest(await readDocumentFile(find, 'index.json', name), `index.json in ${name}`);
  return index.kind === 'index' ? imageEntries(index) : [];
}

export async function openOciLayout(
  find: FindFile,
  name: string,
  tag: string | undefined,
  platform: Platform = hostPlatform(),
): Promise<ImageSource> {
  const entries = await readLayoutIndex(find, name);
  // Untagged entries beside tagged ones are signatures and the like.
  const tagged = entries.filter((entry) => tagsOf(entry).length > 0);
  const matches = chooseByTag(tagged.length > 0 ? tagged : entries, tagsOf, tag, name);

  const read = (descriptor: Descriptor): Promise<Buffer> => readDocumentFile(find, blobName(descriptor), name);
  const { digest, manifest } = await resolveManifest(matches, platform, read, name);
  const what = `The config of ${name}`;
  const config = parseOciConfig(await readDocument(manifest.config, read, what), what);
  const layers: ImageLayer[] = [];
  for (const layer of manifest.layers) {
    const { size, open } = await requireFile(find, blobName(layer), name);
    if (size !== layer.size) {
      const fault = `${size < layer.size ? 'is cut off' : 'does not match its digest'}: it has ${size} bytes, not ${layer.size}`;
      throw badInput('bad-image', `The layer ${layer.digest} of ${name} ${fault}.`, 'Fetch or export the image again.');
    }
    layers.push({ ...layer, open });
  }
  const { artifactType } = manifest;
  return { name, identity: digest, artifactType, config, layers, [Symbol.asyncDispose]: async () => {} };
}
