import { createWriteStream } from 'node:fs';
import { unescape as percentDecode } from 'node:querystring';
import { pipeline } from 'node:stream/promises';
import { errorMessage, notFound, SnapyardError, unavailable } from '../../core/index.js';
import { DigestCheck, pathComponents } from '../../formats/index.js';
import { Transport } from '../../registry/index.js';
import type { BuildContext } from '../context/build-context.js';
import { checkLimit, LIMITS } from '../layers/limits.js';

const STALL_MS = 60_000;
const DEFAULT_NAME = 'download';

/** Decoded before it is split, so that an encoded slash cannot make the name a path. */
export function downloadName({ pathname }: URL): string {
  return pathname.endsWith('/') ? DEFAULT_NAME : (pathComponents(percentDecode(pathname)).at(-1) ?? DEFAULT_NAME);
}

/** Saves what a URL gives, and gives its size. */
export async function download(
  { url, digest }: { url: URL; digest?: string | undefined },
  path: string,
  { settings, work }: BuildContext,
): Promise<number> {
  const { signal = new AbortController().signal } = work;
  // Neither a password nor a signed query belongs in a message.
  const shown = url.origin + url.pathname;
  const login = Buffer.from(percentDecode(`${url.username}:${url.password}`)).toString('base64');
  const check = digest === undefined ? undefined : new DigestCheck(digest, shown);
  let done = 0;
  async function* received(): AsyncGenerator<Buffer> {
    await using transport = new Transport({ environment: process.env, caFile: settings.registryCa, stallMs: STALL_MS });
    try {
      const authorization = url.username ? { origin: url.origin, value: `Basic ${login}` } : undefined;
      const reply = await transport.send({ method: 'GET', url, signal }, authorization);
      if (!reply.isOk) {
        reply.discard();
        throw (reply.status === 404 ? notFound : unavailable)(
          'download-failed',
          `${shown} answered ${reply.status}.`,
          'Check the URL.',
        );
      }
      for await (const chunk of reply.chunks()) {
        done += chunk.length;
        checkLimit(LIMITS, 'unpackedBytes', done);
        check?.update(chunk);
        work.onProgress?.({ phase: 'Downloading', done });
        yield chunk;
      }
    } catch (error) {
      if (error instanceof SnapyardError || signal.aborted) throw error;
      throw unavailable(
        'download-failed',
        `${shown} could not be fetched: ${errorMessage(error)}.`,
        'Check the URL and the network.',
        error,
      );
    }
  }
  await pipeline(received, createWriteStream(path));
  check?.finish();
  return done;
}
