import { type ByteRange, errorFromData, parseRefName, unavailable } from '../../core/index.js';
import { addNames, inspect, listNames, openPart, removeNames, removeSelection } from '../../node/index.js';
import type { Api } from '../http/api.js';
import { parseByteRange } from '../http/byte-range.js';
import { HttpError } from '../http/failures.js';
import { sendChunks } from '../http/send-chunks.js';
import { pageOfRefs } from '../routes/paging.js';
import { REPOSITORY_ROUTES as ROUTES } from '../routes/repository-routes.js';
import type { Daemon } from './daemon.js';

/** Anything but one range is refused, since the whole may be terabytes. */
function requireRange(header: string, size: number): ByteRange {
  const range = parseByteRange(header, size);
  if (range?.length) return range;
  const message = `That is not one range within ${size} bytes.`;
  throw new HttpError(416, 'bad-range', message, 'Write bytes=FIRST-LAST.', { 'content-range': `bytes */${size}` });
}

export function addRepositoryRoutes(api: Api, { node, jobs }: Daemon): void {
  api.openapi(ROUTES.list, async (c) => {
    const { pattern, label, ...paging } = c.req.valid('query');
    const query = { pattern, labels: label ? [label] : [], limit: paging.limit + 1, signal: c.req.raw.signal };
    const { items, headers } = await pageOfRefs(paging, (after) => listNames(node, { ...query, after }));
    return c.json(items, 200, headers);
  });

  api.openapi(ROUTES.inspect, async (c) =>
    c.json(await inspect(node, c.req.valid('param').ref, { signal: c.req.raw.signal }), 200),
  );

  api.openapi(ROUTES.tag, async (c) => {
    const { target, pinned } = c.req.valid('json');
    const name = parseRefName(c.req.valid('param').ref);
    return c.json({ id: await addNames(node, target, [name], { pinned, signal: c.req.raw.signal }), ...name }, 200);
  });

  api.openapi(ROUTES.remove, async (c) => {
    await removeNames(node, [c.req.valid('param').ref], c.req.raw.signal);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.removeMany, async (c) =>
    c.json(await removeSelection(node, c.req.valid('json'), { signal: c.req.raw.signal }), 200),
  );

  api.openapi(ROUTES.read, async (c) => {
    const { ref, part } = c.req.valid('param');
    const { id, size, read } = await openPart(node, ref, part, c.req.raw.signal);
    const etag = `"${id}"`;
    // A name may have moved since the caller read the rest.
    const asked = (c.req.header('if-range') ?? etag) === etag ? c.req.valid('header').range : undefined;
    const { offset, length } = asked ? requireRange(asked, size) : { offset: 0, length: size };
    const status = asked ? 206 : 200;
    const headers = {
      etag,
      'accept-ranges': 'bytes',
      'content-type': 'application/octet-stream',
      'content-length': String(length),
      ...(asked && { 'content-range': `bytes ${offset}-${offset + length - 1}/${size}` }),
    };
    if (c.req.method === 'HEAD') return c.body(null, status, headers);
    return sendChunks(c, read({ offset, length }), status, headers);
  });

  api.openapi(ROUTES.usage, async (c) => {
    const { pattern, byName, limit } = c.req.valid('query');
    const job = jobs.start({ kind: 'usage', pattern, isByName: byName, limit });
    c.req.raw.signal.addEventListener('abort', () => jobs.cancel(job));
    await job.ended;
    const { result, failure } = job;
    // It has a row for every name, which is too much to keep.
    job.result = undefined;
    if (result && 'storedBytes' in result) return c.json(result, 200);
    throw failure ? errorFromData(failure) : unavailable('job-cancelled', 'The count was cancelled.', 'Ask again.');
  });
}
