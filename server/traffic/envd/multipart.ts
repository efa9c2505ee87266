import { once } from 'node:events';
import { PassThrough, type Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Busboy } from '@fastify/busboy';
import { badRequest } from '../../../client/index.js';
import { errorMessage, KiB, SnapyardError } from '../../../core/index.js';

export interface FilePart {
  /** The whole path, as the client wrote it. */
  filename: string | undefined;
  content: AsyncIterable<Buffer>;
}

function malformed(error: unknown): SnapyardError {
  return error instanceof SnapyardError
    ? error
    : badRequest(`The multipart body is not valid: ${errorMessage(error)}.`);
}

function openParser(contentType: string): InstanceType<typeof Busboy> {
  try {
    return new Busboy({
      headers: { 'content-type': contentType },
      preservePath: true,
      isPartAFile: (field) => field === 'file',
      fileHwm: 256 * KiB,
      limits: { fields: 0 },
    });
  } catch (error) {
    throw malformed(error);
  }
}

/** The parts named `file`, as they arrive. Each must be read to its end before the next. */
export async function* readFileParts(body: AsyncIterable<Buffer>, contentType: string): AsyncGenerator<FilePart> {
  const parser = openParser(contentType);
  const parts = new PassThrough({ objectMode: true, highWaterMark: 1 });
  const stopping = new AbortController();
  let latest: Readable | undefined;
  const fail = (error: unknown): void => {
    latest?.destroy(malformed(error));
    parts.destroy(malformed(error));
  };
  parser.on('file', (_field, content, filename: string | undefined) => {
    latest = content.on('error', fail);
    // Browsers and the SDKs escape just these three.
    parts.write({ filename: filename?.replace(/%22|%0A|%0D/g, decodeURIComponent), content });
  });
  // The parser waits for a large file's reader, but would pile up small files without bound.
  async function* paced(): AsyncGenerator<Buffer> {
    for await (const chunk of body) {
      if (parts.writableNeedDrain) await once(parts, 'drain', stopping);
      yield chunk;
    }
  }
  pipeline(paced, parser, { signal: stopping.signal }).then(() => parts.end(), fail);
  try {
    yield* parts.on('error', () => {});
  } catch (error) {
    throw malformed(error);
  } finally {
    stopping.abort();
  }
}
