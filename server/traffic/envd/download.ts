import type { OutgoingHttpHeaders } from 'node:http';
import { posix } from 'node:path';
import { writeWithBackPressure } from '../../../client/index.js';
import { PAGE_BYTES } from '../../../core/index.js';
import type { FileStatus } from '../../../runtime/index.js';
import { parseByteRange } from '../../http/byte-range.js';
import { Refusal } from '../../http/plain-http.js';
import { type Call, openFiles, resolvePath } from './call.js';

/** A guest's file must never run as a page of the daemon's origin. */
const INERT_CONTENT = {
  'content-type': 'application/octet-stream',
  'content-security-policy': 'sandbox',
  'x-content-type-options': 'nosniff',
};

interface Plan {
  status: number;
  headers: OutgoingHttpHeaders;
  offset: number;
  /** Undefined sends whatever the file holds. */
  length?: number;
}

function planFor({ type, size }: FileStatus, rangeHeader: string | undefined): Plan {
  // Any other kind of range is ignored, as HTTP allows.
  const range = type === 'file' && size > 0 ? parseByteRange(rangeHeader, size) : undefined;
  if (range?.length === 0) throw new Refusal(416, `The range lies outside the file's ${size} bytes`);
  if (range) {
    const contentRange = `bytes ${range.offset}-${range.offset + range.length - 1}/${size}`;
    return { status: 206, headers: { 'content-range': contentRange, 'content-length': range.length }, ...range };
  }
  // Files in /proc and /sys claim a size of nothing or of one page, whatever they hold.
  if (type !== 'file' || size === 0 || size === PAGE_BYTES) return { status: 200, headers: {}, offset: 0 };
  return { status: 200, headers: { 'content-length': size, 'accept-ranges': 'bytes' }, offset: 0, length: size };
}

/** GET and HEAD /files. */
export async function download(call: Call): Promise<void> {
  const { request, response } = call;
  await using files = await openFiles(call);
  const path = resolvePath(call, files, call.query.get('path') ?? undefined);
  const name = encodeURIComponent(posix.basename(path)).replace(
    /['()*]/g,
    (mark) => `%${mark.charCodeAt(0).toString(16)}`,
  );
  let bytesLeft = Infinity;
  const sendHead = (status: FileStatus): number => {
    const plan = planFor(status, request.headers.range);
    const disposition = `attachment; filename*=UTF-8''${name}`;
    response.writeHead(plan.status, { ...INERT_CONTENT, 'content-disposition': disposition, ...plan.headers });
    bytesLeft = request.method === 'HEAD' ? 0 : (plan.length ?? Infinity);
    return plan.offset;
  };
  for await (const chunk of files.read(path, sendHead)) {
    const wanted = chunk.subarray(0, Math.min(chunk.length, bytesLeft));
    bytesLeft -= wanted.length;
    await writeWithBackPressure(response, wanted, call.signal);
    if (bytesLeft === 0) break;
  }
  // A file that has shrunk breaks the response, so that a part is never taken for the whole.
  if (bytesLeft === 0 || bytesLeft === Infinity) response.end();
  else response.destroy();
}
