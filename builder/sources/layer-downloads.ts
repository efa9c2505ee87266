import { eitherSignal, present } from '../../core/index.js';
import type { BlobId, RegistryPuller } from '../../registry/index.js';
import { UnnamedFile } from '../staging/unnamed-file.js';

/** Besides the layer that is being read. */
const DOWNLOADS_AHEAD = 3;

/** A download into a scratch file, which can be read while it grows. */
class EarlyDownload {
  /** Never rejects: a failure waits for the reader. */
  readonly ended: Promise<void>;
  #file: UnnamedFile | undefined;
  #outcome: 'running' | 'complete' | { error: unknown } = 'running';
  #wakeReader = (): void => {};

  constructor(chunks: AsyncIterable<Buffer>, directory: string) {
    this.ended = this.#fill(chunks, directory);
  }

  async #fill(chunks: AsyncIterable<Buffer>, directory: string): Promise<void> {
    try {
      this.#file = await UnnamedFile.create(directory);
      for await (const chunk of chunks) {
        await this.#file.write(chunk);
        this.#wakeReader();
      }
      this.#outcome = 'complete';
    } catch (error) {
      this.#outcome = { error };
    }
    this.#wakeReader();
  }

  async *read(): AsyncGenerator<Buffer> {
    for (let offset = 0; ; ) {
      if (typeof this.#outcome === 'object') throw this.#outcome.error;
      if (this.#file && offset < this.#file.size) {
        for await (const chunk of this.#file.chunks(offset)) {
          offset += chunk.length;
          yield chunk;
        }
      } else if (this.#outcome === 'complete') {
        return await this.close();
      } else {
        await new Promise<void>((resolve) => {
          this.#wakeReader = resolve;
        });
      }
    }
  }

  async close(): Promise<void> {
    await this.ended;
    await this.#file?.[Symbol.asyncDispose]();
  }
}

/** Streams the layer that is asked for, and meanwhile downloads those above it. Nothing starts before that. */
export class LayerDownloads implements AsyncDisposable {
  readonly #early = new Map<number, EarlyDownload>();
  readonly #closing = new AbortController();
  #firstUnstarted = 0;
  #runningCount = 0;

  constructor(
    private readonly puller: RegistryPuller,
    private readonly layers: readonly BlobId[],
    private readonly scratchDir: string,
  ) {}

  async *open(index: number, abort?: AbortSignal): AsyncGenerator<Buffer> {
    const signal = eitherSignal(this.#closing.signal, abort);
    const download = this.#early.get(index);
    this.#firstUnstarted = Math.max(this.#firstUnstarted, index + 1);
    this.#downloadAhead(signal);
    yield* download?.read() ?? this.puller.download(present(this.layers[index]), signal);
    this.#early.delete(index);
  }

  #downloadAhead(signal: AbortSignal): void {
    while (this.#runningCount < DOWNLOADS_AHEAD && this.#firstUnstarted < this.layers.length && !signal.aborted) {
      const index = this.#firstUnstarted++;
      const download = new EarlyDownload(this.puller.download(present(this.layers[index]), signal), this.scratchDir);
      this.#early.set(index, download);
      this.#runningCount++;
      void download.ended.then(() => {
        this.#runningCount--;
        this.#downloadAhead(signal);
      });
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#closing.abort();
    await Promise.all([...this.#early.values()].map((download) => download.close()));
  }
}
