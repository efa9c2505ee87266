import { createHash, createHmac, randomBytes } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { readdir, rename, rm, stat, utimes } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { formatSize, GiB, ignoring, makeFolder, newNonce, type Settings, unavailable } from '../../core/index.js';
import { boundedBody } from '../http/bodies.js';
import { HttpError } from '../http/failures.js';
import { isSameSecret } from '../http/plain-http.js';

const DEFAULT_MAX_UPLOAD_BYTES = 4 * GiB;
/** All uploads together may take this many times the limit of one. */
const TOTAL_SHARES = 4;
const GRANT_MS = 3_600_000;
const KEPT_MS = 24 * 3_600_000;
const MAX_UPLOADS = 100_000;
/** Reading the folder costs as much as all its files, so it is done only this often while there is room. */
const SWEEP_INTERVAL_MS = 60_000;
const UNFINISHED = '.part';

export function badUploadLink(): HttpError {
  return new HttpError(401, 'unauthenticated', 'The upload link is wrong or has expired.', 'Build again.');
}

/**
 * The tars of COPY steps. They are only ever read by the builder, which unpacks nothing on the host. A client's
 * hash cannot be checked, so each key has its own uploads.
 */
export class Uploads {
  readonly #secret = randomBytes(32);
  #arrivingBytes = 0;
  /** As the last sweep found it, and what has come since. */
  #kept = { bytes: 0, count: 0, sweptMs: 0 };
  #sweeping: Promise<void> | undefined;

  private constructor(
    private readonly dir: string,
    private readonly maxBytes: number,
  ) {}

  static async open({ stateDir, maxUploadSize = DEFAULT_MAX_UPLOAD_BYTES }: Settings): Promise<Uploads> {
    const dir = join(stateDir, 'uploads');
    await makeFolder(dir, 0o700);
    for (const name of await readdir(dir)) if (name.endsWith(UNFINISHED)) await rm(join(dir, name));
    const uploads = new Uploads(dir, maxUploadSize);
    await uploads.#sweep();
    return uploads;
  }

  /** Its path, if it is there. It is then kept for another day. */
  find(owner: string, hash: string): Promise<string | undefined> {
    const path = join(this.dir, nameOf(owner, hash));
    const now = new Date();
    return ignoring(
      ['ENOENT'],
      utimes(path, now, now).then(() => path),
    );
  }

  /** Lets its holder store this one upload, for an hour. */
  grant(owner: string, hash: string): string {
    const terms = `${nameOf(owner, hash)}.${Date.now() + GRANT_MS}`;
    return `${terms}.${this.#sign(terms)}`;
  }

  async receive(grant: string | undefined, request: IncomingMessage): Promise<void> {
    const [name = '', expiresMs, signature] = grant?.split('.') ?? [];
    if (!isSameSecret(signature, this.#sign(`${name}.${expiresMs}`)) || Number(expiresMs) < Date.now()) {
      throw badUploadLink();
    }
    if (!this.#hasRoomFor(this.maxBytes) || Date.now() - this.#kept.sweptMs > SWEEP_INTERVAL_MS) {
      this.#sweeping ??= this.#sweep().finally(() => {
        this.#sweeping = undefined;
      });
      await this.#sweeping;
    }
    if (!this.#hasRoomFor(0)) throw this.#full();
    const temporary = join(this.dir, newNonce() + UNFINISHED);
    let receivedBytes = 0;
    const counted = async function* (this: Uploads): AsyncGenerator<Buffer> {
      for await (const chunk of boundedBody(request, this.maxBytes, 'Copy less, or raise --max-upload-size.')) {
        receivedBytes += chunk.length;
        this.#arrivingBytes += chunk.length;
        if (!this.#hasRoomFor(0)) throw this.#full();
        yield chunk;
      }
    };
    try {
      await pipeline(counted.call(this), createWriteStream(temporary, { flush: true }));
      await rename(temporary, join(this.dir, name));
      this.#kept.bytes += receivedBytes;
      this.#kept.count++;
    } finally {
      this.#arrivingBytes -= receivedBytes;
      await rm(temporary, { force: true });
    }
  }

  #hasRoomFor(bytes: number): boolean {
    const { bytes: keptBytes, count } = this.#kept;
    return count < MAX_UPLOADS && keptBytes + this.#arrivingBytes + bytes <= this.maxBytes * TOTAL_SHARES;
  }

  #full(): Error {
    const limit = this.#kept.count < MAX_UPLOADS ? formatSize(this.maxBytes * TOTAL_SHARES) : `${MAX_UPLOADS} files`;
    const message = `The uploads of the last day fill their ${limit}.`;
    return unavailable('uploads-full', message, `Raise --max-upload-size, or empty ${this.dir}.`);
  }

  #sign(terms: string): string {
    return createHmac('sha256', this.#secret).update(terms).digest('hex');
  }

  /** Removes the old ones, and counts the rest. One that ends meanwhile may count twice until the next sweep. */
  async #sweep(): Promise<void> {
    const earlier = { ...this.#kept };
    const found = { bytes: 0, count: 0 };
    for (const name of await readdir(this.dir)) {
      const status = name.endsWith(UNFINISHED) ? undefined : await ignoring(['ENOENT'], stat(join(this.dir, name)));
      if (!status) continue;
      if (Date.now() - status.mtimeMs > KEPT_MS) {
        await rm(join(this.dir, name), { force: true });
      } else {
        found.bytes += status.size;
        found.count++;
      }
    }
    const { bytes, count } = this.#kept;
    this.#kept = {
      bytes: found.bytes + bytes - earlier.bytes,
      count: found.count + count - earlier.count,
      sweptMs: Date.now(),
    };
  }
}

function nameOf(owner: string, hash: string): string {
  return createHash('sha256').update(`${owner} ${hash}`).digest('hex');
}
