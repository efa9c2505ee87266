import * as z from 'zod/mini';
import { badInput } from '../../core/index.js';
import { DigestCheck, OCI_DIGEST_SHAPE } from './digests.js';
import { checkDocumentSize, parseJsonDocument } from './json-document.js';
import { choosePlatform, type Platform } from './platform.js';

export interface Descriptor {
  mediaType: string;
  digest: string;
  size: number;
  annotations: Record<string, string>;
  platform?: Platform | undefined;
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

const MAX_INDEX_DEPTH = 8;

function annotationsSchema(): z.ZodMiniType<Record<string, string>> {
  return z.pipe(
    z.nullish(z.record(z.string(), z.string())),
    z.transform((annotations) => annotations ?? {}),
  );
}

function descriptorSchema(): z.ZodMiniType<Descriptor> {
  return z.object({
    mediaType: z._default(z.string(), ''),
    digest: z.string().check(z.regex(OCI_DIGEST_SHAPE, 'not a sha256 or sha512 digest')),
    size: z.int().check(z.nonnegative()),
    annotations: annotationsSchema(),
    platform: z.optional(z.object({ os: z.string(), architecture: z.string(), variant: z.optional(z.string()) })),
  });
}

/** Reads an OCI or Docker manifest or index. They are told apart by content, since `mediaType` is optional. */
export function parseManifest(bytes: Buffer, what: string): ImageIndex | ImageManifest {
  const descriptor = descriptorSchema();
  const schema = z.object({
    schemaVersion: z.literal(2, 'only schema version 2 is supported'),
    artifactType: z.optional(z.string()),
    manifests: z.nullish(z.array(descriptor)),
    config: z.optional(descriptor),
    layers: z.nullish(z.array(descriptor)),
    annotations: annotationsSchema(),
  });
  const { artifactType, manifests, config, layers, annotations } = parseJsonDocument(bytes, schema, what);
  return config
    ? { kind: 'image', artifactType, config, layers: layers ?? [], annotations }
    : { kind: 'index', manifests: manifests ?? [] };
}

/** Fetches a manifest, an index or a config, which need not be verified yet. */
export type DocumentReader = (descriptor: Descriptor) => Promise<Buffer>;

export async function readDocument(descriptor: Descriptor, read: DocumentReader, what: string): Promise<Buffer> {
  checkDocumentSize(descriptor.size, what);
  const bytes = await read(descriptor);
  new DigestCheck(descriptor.digest, what).update(bytes).finish();
  return bytes;
}

/** Follows indexes from `start` down to the platform's image, verifying each document. */
export async function resolveManifest(
  start: Descriptor,
  platform: Platform,
  read: DocumentReader,
  imageName: string,
): Promise<{ digest: string; manifest: ImageManifest }> {
  const what = `The manifest of ${imageName}`;
  let descriptor = start;
  for (let depth = 0; depth < MAX_INDEX_DEPTH; depth++) {
    const manifest = parseManifest(await readDocument(descriptor, read, what), what);
    if (manifest.kind === 'index') {
      descriptor = choosePlatform(manifest.manifests, platform, imageName);
      continue;
    }
    const { mediaType } = manifest.config;
    if (['', OCI_MEDIA_TYPES.config, OCI_MEDIA_TYPES.dockerConfig].includes(mediaType)) {
      return { digest: descriptor.digest, manifest };
    }
    throw badInput('not-an-image', `${imageName} is an artifact (${mediaType}), not an image.`, 'Name an image.');
  }
  throw badInput('bad-image', `${imageName} nests over ${MAX_INDEX_DEPTH} indexes.`, 'Name one of its images.');
}

export interface DockerArchiveEntry {
  configPath: string;
  layerPaths: string[];
  tags: string[];
}

/** Reads the `manifest.json` of a `docker save` archive. */
export function parseDockerArchiveManifest(bytes: Buffer, what: string): DockerArchiveEntry[] {
  const names = z.nullish(z.array(z.string()));
  const entries = parseJsonDocument(
    bytes,
    z.array(z.object({ Config: z.string(), Layers: names, RepoTags: names })),
    what,
  );
  return entries.map((entry) => ({
    configPath: entry.Config,
    layerPaths: entry.Layers ?? [],
    tags: entry.RepoTags ?? [],
  }));
}
