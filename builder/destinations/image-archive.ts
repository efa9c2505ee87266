import { type FileHandle, open, rename, rm } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { encodeTarEntry, newDirectory, ociDigest, parseManifest, TAR_END } from '../../formats/index.js';
import type { BlobId } from '../../registry/index.js';
import { outputPath, partialPath } from '../../repository/index.js';
import { type ImageDestination, layoutFiles } from './destination.js';

const blobName = ({ digest }: BlobId): string => `blobs/${digest.replace(':', '/')}`;

/** An OCI layout as one tar. With `dockerTags` it also has the `manifest.json` that `docker load` reads. */
export class ImageArchive implements ImageDestination {
  readonly #names = new Set<string>();

  private constructor(
    private readonly file: FileHandle,
    private readonly paths: { temporary: string; target: string },
    private readonly annotations: Record<string, string>,
    private readonly dockerTags: string[] | undefined,
  ) {}

  static async open(path: string, annotations: Record<string, string>, dockerTags?: string[]): Promise<ImageArchive> {
    const target = await outputPath(path);
    const temporary = partialPath(target);
    return new ImageArchive(await open(temporary, 'ax'), { temporary, target }, annotations, dockerTags);
  }

  putBlob(blob: BlobId, content: () => Buffer | Readable, signal?: AbortSignal): Promise<void> {
    return this.#add(blobName(blob), blob.size, content, signal);
  }

  async putManifest(manifest: Buffer, signal?: AbortSignal): Promise<void> {
    const blob = { digest: ociDigest(manifest), size: manifest.length };
    await this.putBlob(blob, () => manifest, signal);
    const files = layoutFiles(blob, this.annotations);
    const image = parseManifest(manifest, 'The manifest');
    if (this.dockerTags && image.kind === 'image') {
      const entry = { Config: blobName(image.config), RepoTags: this.dockerTags, Layers: image.layers.map(blobName) };
      files['manifest.json'] = [entry];
    }
    for (const [name, value] of Object.entries(files)) {
      const bytes = Buffer.from(JSON.stringify(value));
      await this.#add(name, bytes.length, () => bytes, signal);
    }
    await this.file.appendFile(TAR_END);
    await this.file.close();
    await rename(this.paths.temporary, this.paths.target);
  }

  async #add(path: string, size: number, source: () => Buffer | Readable, signal?: AbortSignal): Promise<void> {
    // An image may have one layer twice.
    if (this.#names.has(path)) return;
    this.#names.add(path);
    async function* content(): AsyncGenerator<Buffer> {
      const bytes = source();
      yield* Buffer.isBuffer(bytes) ? [bytes] : bytes;
    }
    const { attributes } = newDirectory(0o644);
    const ranges = [{ offset: 0, length: size }];
    for await (const chunk of encodeTarEntry({ path, attributes, type: 'file', size, ranges, content })) {
      await this.file.appendFile(chunk, { signal });
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.file.close();
    await rm(this.paths.temporary, { force: true });
  }
}
