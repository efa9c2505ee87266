import * as z from 'zod/mini';
import { atMost, badInput, shortened } from '../../core/index.js';
import { ANY_DIGEST_SHAPE, DigestCheck, OCI_DIGEST_SHAPE } from './digests.js';
import { checkDocumentSize, MAX_LAYERS, MAX_LIST_ENTRIES, parseJsonDocument } from './json-document.js';
import { choosePlatform, missingPlatform, type Platform } from './platform.js';

export interface Descriptor {
  mediaType: string;
  digest: string;
  size: number;
  annotations: Record<string, string>;
  platform?: Platform | undefined;
  artifactType?: string | undefined;
}

export interface ImageIndex {
  kind: 'index';
  manifests: Descriptor[];
}

export interface ImageManifest {
  kind: 'image';
  artifactType?: string | undefined;
  config: Descriptor;
  layers: Descriptor[];
  annotations: Record<string, string>;
}

export const OCI_MEDIA_TYPES = {
  index: 'application/vnd.oci.image.index.v1+json',
  manifest: 'application/vnd.oci.image.manifest.v1+json',
  config: 'application/vnd.oci.image.config.v1+json',
  dockerIndex: 'application/vnd.docker.distribution.manifest.list.v2+json',
  dockerManifest: 'application/vnd.docker.distribution.manifest.v2+json',
  dockerConfig: 'application/vnd.docker.container.image.v1+json',
} as const;

export const MANIFEST_MEDIA_TYPES: readonly string[] = [
  OCI_MEDIA_TYPES.index,
  OCI_MEDIA_TYPES.manifest,
  OCI_MEDIA_TYPES.dockerIndex,
  OCI_MEDIA_TYPES.dockerManifest,
];
const CONFIG_MEDIA_TYPES: readonly string[] = ['', OCI_MEDIA_TYPES.config, OCI_MEDIA_TYPES.dockerConfig];
const INDEX_MEDIA_TYPES: readonly string[] = [OCI_MEDIA_TYPES.index, OCI_MEDIA_TYPES.dockerIndex];

/** In the search for one image, however its indexes nest. */
const MAX_MANIFESTS_READ = 32;
const MAX_INDEX_ENTRIES = 100_000;

function annotationsSchema(): z.ZodMiniType<Record<string, string>> {
  return z.pipe(
    z.nullish(z.record(z.string(), z.string()).check(atMost(MAX_LIST_ENTRIES))),
    z.transform((annotations) => annotations ?? {}),
  );
}

function descriptorSchema(digestShape: RegExp): z.ZodMiniType<Descriptor> {
  return z.object({
    mediaType: z._default(z.string(), ''),
    digest: z.string().check(z.regex(digestShape, 'not a sha256 or sha512 digest')),
    size: z.int().check(z.nonnegative()),
    annotations: annotationsSchema(),
    artifactType: z.optional(z.string()),
    platform: z.optional(z.object({ os: z.string(), architecture: z.string(), variant: z.optional(z.string()) })),
  });
}

/** Reads an OCI or Docker manifest or index. They are told apart by content, since `mediaType` is optional. */
export function parseManifest(bytes: Buffer, what: string): ImageIndex | ImageManifest {
  const descriptor = descriptorSchema(OCI_DIGEST_SHAPE);
  const schema = z.object({
    schemaVersion: z.literal(2, 'only schema version 2 is supported'),
    artifactType: z.optional(z.string()),
    manifests: z.nullish(z.array(descriptorSchema(ANY_DIGEST_SHAPE)).check(atMost(MAX_INDEX_ENTRIES))),
    config: z.optional(descriptor),
    layers: z.nullish(z.array(descriptor).check(atMost(MAX_LAYERS))),
    annotations: annotationsSchema(),
  });
  const { artifactType, manifests, config, layers, annotations } = parseJsonDocument(bytes, schema, what);
  // Another tool might read it as the other kind, and see other content under the same digest.
  if (manifests && (config || layers)) {
    throw badInput('bad-image', `${what} is both an index and an image.`, 'Do not trust it. Build the image again.');
  }
  return config
    ? { kind: 'image', artifactType, config, layers: layers ?? [], annotations }
    : { kind: 'index', manifests: manifests ?? [] };
}

/** The entries of an index that may lead to an image. Artifacts come last, as an overlaybd image is marked as one. */
export function imageEntries({ manifests }: ImageIndex): Descriptor[] {
  const isArtifact = ({ artifactType = '' }: Descriptor): boolean => !CONFIG_MEDIA_TYPES.includes(artifactType);
  return manifests
    .filter(({ mediaType }) => mediaType === '' || MANIFEST_MEDIA_TYPES.includes(mediaType))
    .filter(({ digest }) => OCI_DIGEST_SHAPE.test(digest))
    .sort((a, b) => Number(isArtifact(a)) - Number(isArtifact(b)));
}

/** Fetches a manifest, an index or a config, which need not be verified yet. */
export type DocumentReader = (descriptor: Descriptor) => Promise<Buffer>;

export async function readDocument(descriptor: Descriptor, read: DocumentReader, what: string): Promise<Buffer> {
  checkDocumentSize(descriptor.size, what);
  const bytes = await read(descriptor);
  new DigestCheck(descriptor.digest, what).update(bytes).finish();
  return bytes;
}

/** The entries to try, in order. An index that names no platform may hold any, so each of those is looked into. */
function candidatesFor(images: readonly Descriptor[], wanted: Platform): Descriptor[] {
  const named = choosePlatform(images, wanted);
  if (named) return [named];
  return images
    .filter(({ platform }) => platform === undefined)
    .filter(({ mediaType }, at) => at === 0 || INDEX_MEDIA_TYPES.includes(mediaType));
}

/** Follows indexes down to the platform's image, verifying each document. A sole start is taken for any platform. */
export async function resolveManifest(
  starts: readonly Descriptor[],
  wanted: Platform,
  read: DocumentReader,
  imageName: string,
): Promise<{ digest: string; manifest: ImageManifest }> {
  const what = `The manifest of ${imageName}`;
  let offered: Platform[] = [];
  const choose = (entries: readonly Descriptor[]): Descriptor[] => {
    // Attestations (`unknown/unknown`) are never chosen, nor offered.
    const images = entries.filter(({ platform }) => platform?.os !== 'unknown');
    offered = offered.concat(images.flatMap(({ platform }) => platform ?? []));
    return candidatesFor(images, wanted);
  };
  let pending = starts.length === 1 ? starts : choose(starts);
  for (let count = 0; count < MAX_MANIFESTS_READ; count++) {
    const [descriptor, ...later] = pending;
    if (!descriptor) throw missingPlatform(imageName, wanted, offered);
    const manifest = parseManifest(await readDocument(descriptor, read, what), what);
    if (manifest.kind === 'index') {
      pending = [...choose(imageEntries(manifest)), ...later];
      continue;
    }
    const { mediaType } = manifest.config;
    if (CONFIG_MEDIA_TYPES.includes(mediaType)) return { digest: descriptor.digest, manifest };
    throw badInput(
      'not-an-image',
      `${imageName} is an artifact (${shortened(mediaType)}), not an image.`,
      'Name an image.',
    );
  }
  throw badInput('bad-image', `${imageName} nests ${MAX_MANIFESTS_READ} indexes or more.`, 'Name one of its images.');
}
