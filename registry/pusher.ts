import type { Readable } from 'node:stream';
import { badInput, unavailable } from '../core/index.js';
import { OCI_MEDIA_TYPES } from '../formats/index.js';
import { ownAddress } from './addresses.js';
import type { BlobId } from './blob-reads.js';
import type { Endpoint, EndpointRequest } from './endpoint.js';
import { refusal } from './failures.js';
import { formatImageName, type ImageName } from './image-name.js';
import type { Reply } from './reply.js';
import { type RegistryOptions, RegistrySession } from './session.js';
import { onwardUrl } from './transport.js';

/** Writes one image to its registry. The tag moves with the manifest, so push that last. */
export class RegistryPusher implements AsyncDisposable {
  readonly #session: RegistrySession;
  readonly #endpoint: Endpoint;

  constructor(
    private readonly name: ImageName,
    options: RegistryOptions,
  ) {
    if (name.digest !== undefined) {
      throw badInput('push-to-digest', 'An image cannot be pushed to a digest.', 'Give a tag instead.');
    }
    this.#session = new RegistrySession(name, options);
    this.#endpoint = this.#session.endpoint(ownAddress(name, options.settings), 'pull,push');
  }

  /** `content` is called anew for each try. */
  async putBlob(blob: BlobId, content: () => Buffer | Readable, abort?: AbortSignal): Promise<void> {
    const signal = this.#session.signalWith(abort);
    await this.#session.retrying(signal, async () => {
      // Only a short cut: any answer but "it is there" leads to the upload.
      const existing = await this.#endpoint.send({ method: 'HEAD', target: `blobs/${blob.digest}`, signal });
      existing.discard();
      if (existing.status === 200 && existing.header('content-length') === String(blob.size)) return;

      const started = await this.#write({ method: 'POST', target: 'blobs/uploads/', signal });
      const location = started.header('location');
      if (location === undefined) {
        throw unavailable('registry-refused', `${this.name.host} gave no place to upload to.`, 'Tell its operator.');
      }
      const target = onwardUrl(started.url, location);
      // Appended as text, since encoding the query anew could break its signature.
      target.search += `${target.search ? '&' : ''}digest=${encodeURIComponent(blob.digest)}`;
      const headers = { 'content-type': 'application/octet-stream', 'content-length': String(blob.size) };
      await this.#write({ method: 'PUT', target, headers, body: content, signal });
    });
  }

  async putManifest(manifest: Buffer, abort?: AbortSignal): Promise<void> {
    const signal = this.#session.signalWith(abort);
    const [target, headers] = [`manifests/${this.name.tag}`, { 'content-type': OCI_MEDIA_TYPES.manifest }];
    await this.#session.retrying(signal, () =>
      this.#write({ method: 'PUT', target, headers, body: () => manifest, signal }),
    );
  }

  async #write(request: EndpointRequest): Promise<Reply> {
    const reply = await this.#endpoint.send(request);
    if (!reply.isOk) throw await refusal(reply, this.name.host, `the push to ${formatImageName(this.name)}`);
    reply.discard();
    return reply;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#session[Symbol.asyncDispose]();
  }
}
