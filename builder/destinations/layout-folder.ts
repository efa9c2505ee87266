import { existsSync } from 'node:fs';
import { readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { Readable } from 'node:stream';
import { badInput, Cleanup, errorCode, ignoring, makeFolder, newNonce, type Settings } from '../../core/index.js';
import { ociDigest, parseManifest } from '../../formats/index.js';
import type { BlobId } from '../../registry/index.js';
import { lockWork } from '../../runtime/index.js';
import { type ImageDestination, layoutFiles, TAG_ANNOTATION } from './destination.js';

/** A new OCI layout, or an existing one whose other tags are kept. What a failed export added is removed. */
export class LayoutFolder implements ImageDestination {
  readonly #undo = new Cleanup();

  private constructor(
    private readonly directory: string,
    private readonly tag: string,
    private readonly turn: AsyncDisposable | undefined,
  ) {}

  /** Exports from one node take turns, since each rewrites the index, and one that fails removes blobs. */
  static async open(
    directory: string,
    tag: string,
    { stateDir }: Settings,
    signal?: AbortSignal,
  ): Promise<LayoutFolder> {
    await using cleanup = new Cleanup();
    const turn = await lockWork(`layout ${resolve(directory)}`, { stateDir, signal });
    const layout = cleanup.use(new LayoutFolder(directory, tag, turn));
    const names = await ignoring(['ENOENT'], readdir(directory)).catch((error: unknown) => {
      if (errorCode(error) !== 'ENOTDIR') throw error;
      throw badInput('bad-output', `${directory} is not a folder.`, 'Name a new folder, or an OCI layout.');
    });
    if (names?.length && !names.includes('oci-layout')) {
      throw badInput('bad-output', `${directory} holds something else.`, 'Name a new folder, or an OCI layout.');
    }
    await layout.#otherEntries();
    cleanup.move();
    return layout;
  }

  async putBlob({ digest }: BlobId, content: () => Buffer | Readable, signal?: AbortSignal): Promise<void> {
    const firstMade = await makeFolder(join(this.directory, 'blobs/sha256'));
    if (firstMade) this.#undo.defer(() => rm(firstMade, { recursive: true, force: true }));
    await this.#write(join('blobs', ...digest.split(':')), content(), signal);
  }

  async putManifest(manifest: Buffer, signal?: AbortSignal): Promise<void> {
    const blob = { digest: ociDigest(manifest), size: manifest.length };
    await this.putBlob(blob, () => manifest, signal);
    const files = layoutFiles(blob, { [TAG_ANNOTATION]: this.tag }, await this.#otherEntries());
    for (const [name, content] of Object.entries(files)) await this.#write(name, JSON.stringify(content));
    this.#undo.move();
  }

  /** As they are written, with any fields that we do not know. */
  async #otherEntries(): Promise<unknown[]> {
    const path = join(this.directory, 'index.json');
    const bytes = await ignoring(['ENOENT'], readFile(path));
    const index = bytes && parseManifest(bytes, path);
    if (index?.kind !== 'index') return [];
    const written: unknown[] = JSON.parse(String(bytes)).manifests ?? [];
    return written.filter((_, at) => index.manifests[at]?.annotations[TAG_ANNOTATION] !== this.tag);
  }

  async #write(name: string, content: string | Buffer | Readable, signal?: AbortSignal): Promise<void> {
    const [path, temporary] = [join(this.directory, name), join(this.directory, `.${newNonce()}.partial`)];
    if (!existsSync(path)) this.#undo.defer(() => rm(path, { force: true }));
    this.#undo.defer(() => rm(temporary, { force: true }));
    await writeFile(temporary, content, { flag: 'wx', signal });
    await rename(temporary, path);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await using _turn = this.turn;
    await this.#undo[Symbol.asyncDispose]();
  }
}
