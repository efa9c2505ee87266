import type { IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { badRequest } from '../../../client/index.js';
import { errorCode, errorMessage, KiB } from '../../../core/index.js';
import { bodyOf, Refusal, sendJson } from '../../http/plain-http.js';
import { type Call, openFiles, resolvePath } from './call.js';
import { metadataOfRequest, replaceMetadata } from './metadata.js';
import { readFileParts } from './multipart.js';

/** The answer lists every file, so it is held in memory. */
const MAX_FILES = 100_000;

async function* decodedBody(request: IncomingMessage): AsyncGenerator<Buffer> {
  try {
    if (request.headers['content-encoding'] !== 'gzip') yield* bodyOf(request);
    else yield* pipeline(bodyOf(request), createGunzip({ chunkSize: 256 * KiB }), () => {});
  } catch (error) {
    throw errorCode(error)?.startsWith('Z_')
      ? badRequest(`The body is not valid gzip: ${errorMessage(error)}.`)
      : error;
  }
}

/** POST /files: one file as the whole body, or any number as multipart. */
export async function upload(call: Call): Promise<void> {
  const { 'content-type': contentType = '', 'content-encoding': encoding = 'identity' } = call.request.headers;
  if (encoding !== 'identity' && encoding !== 'gzip') throw new Refusal(415, 'Only the encoding gzip is supported');
  const metadata = metadataOfRequest(call.request);
  const body = decodedBody(call.request);
  const isMultipart = /^multipart\/form-data/i.test(contentType);
  const parts = isMultipart ? readFileParts(body, contentType) : [{ filename: undefined, content: body }];

  await using files = await openFiles(call);
  const written: object[] = [];
  for await (const { filename, content } of parts) {
    const named = call.query.get('path') || filename;
    if (!named) throw badRequest('Name the file in the query\'s "path", or in the part\'s "filename".');
    if (written.length > 0 && call.query.get('path')) throw badRequest('Several files cannot share one "path".');
    if (written.length === MAX_FILES) throw badRequest(`One request may write ${MAX_FILES} files.`);
    const path = resolvePath(call, files, named);
    await files.write(path, content, { parents: true });
    await replaceMetadata(files, path, metadata);
    written.push({ name: posix.basename(path), type: 'file', path, metadata });
  }
  if (written.length === 0) throw badRequest('The body has no part named "file".');
  sendJson(call.response, 200, written);
}
