import { pipeline } from 'node:stream/promises';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { streamPart } from '../../cache/index.js';
import {
  type ByteRange,
  errorCode,
  errorFromData,
  parseReference,
  type RefName,
  unavailable,
} from '../../core/index.js';
import {
  describeSnapshot,
  findRefs,
  partOf,
  type RefSummary,
  removeReferences,
  resolveSnapshot,
  setPinned,
  tagSnapshot,
} from '../../repository/index.js';
import type { Api } from '../http/api.js';
import { parseByteRange } from '../http/byte-range.js';
import { HttpError } from '../http/failures.js';
import { notesOf } from '../http/request-log.js';
import { parseWritableName } from '../routes/names.js';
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

export function addRepositoryRoutes(api: Api, { node: { repository }, cache, jobs }: Daemon): void {
  api.openapi(ROUTES.list, async (c) => {
    const { pattern, label, ...paging } = c.req.valid('query');
    const [key = '', value] = label?.split(/=(.*)/s) ?? [];
    const query = { pattern, labels: label ? [{ key, value }] : [], limit: paging.limit + 1 };
    const find = (after?: RefName): AsyncIterable<RefSummary> =>
      findRefs(repository, { ...query, after }, { signal: c.req.raw.signal });
    const { items, headers } = await pageOfRefs(paging, find);
    return c.json(items, 200, headers);
  });

  api.openapi(ROUTES.inspect, async (c) => {
    const { signal } = c.req.raw;
    const record = await resolveSnapshot(repository, parseReference(c.req.valid('param').ref), signal);
    return c.json(await describeSnapshot(repository, record, { signal }), 200);
  });

  api.openapi(ROUTES.tag, async (c) => {
    const { signal } = c.req.raw;
    const { target, pinned } = c.req.valid('json');
    const name = parseWritableName(c.req.valid('param').ref);
    const record = await resolveSnapshot(repository, parseReference(target), signal);
    await tagSnapshot(repository, record, [name], signal);
    if (pinned !== undefined) await setPinned(repository, name, pinned, signal);
    return c.json({ id: record.id, ...name }, 200);
  });

  api.openapi(ROUTES.remove, async (c) => {
    await removeReferences(repository, [parseReference(c.req.valid('param').ref)], c.req.raw.signal);
    return c.body(null, 204);
  });

  api.openapi(ROUTES.read, async (c) => {
    const { signal } = c.req.raw;
    const { ref, part } = c.req.valid('param');
    const record = await resolveSnapshot(repository, parseReference(ref), signal);
    const { size } = partOf(record, part);
    const etag = `"${record.id}"`;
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

    const chunks = streamPart(cache, record, part, { offset, length, signal });
    // A failure of the first read can still be told. A later one cuts the response short of its length.
    const first = await chunks.next();
    c.env.outgoing.writeHead(status, headers).write(first.value ?? '');
    await pipeline(chunks, c.env.outgoing).catch((error: unknown) => {
      notesOf(c.env.incoming).error = errorCode(error);
    });
    await chunks.return(undefined);
    return RESPONSE_ALREADY_SENT;
  });

  api.openapi(ROUTES.usage, async (c) => {
    const { pattern, byName } = c.req.valid('query');
    const job = jobs.start({ kind: 'usage', pattern, isByName: byName });
    c.req.raw.signal.addEventListener('abort', () => jobs.cancel(job));
    await job.ended;
    const { result, failure } = job;
    // It has a row for every name, which is too much to keep.
    job.result = undefined;
    if (result && 'storedBytes' in result) return c.json(result, 200);
    throw failure ? errorFromData(failure) : unavailable('job-cancelled', 'The count was cancelled.', 'Ask again.');
  });
}
