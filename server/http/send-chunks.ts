import { pipeline } from 'node:stream/promises';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import type { Context } from 'hono';
import { errorCode } from '../../core/index.js';
import type { ApiEnv } from './api.js';
import { notesOf } from './request-log.js';

/** A failure of the first read can still be told, and `headers` are read after it. A later one cuts the response short. */
export async function sendChunks(
  c: Context<ApiEnv>,
  chunks: AsyncGenerator<Buffer>,
  status: 200 | 206,
  headers: Record<string, string>,
): Promise<Response> {
  try {
    const first = await chunks.next();
    if (c.req.method === 'HEAD') return c.body(null, status, headers);
    c.env.outgoing.writeHead(status, headers).write(first.value ?? '');
    await pipeline(chunks, c.env.outgoing).catch((error: unknown) => {
      notesOf(c.env.incoming).error = errorCode(error);
    });
    return RESPONSE_ALREADY_SENT;
  } finally {
    await chunks.return(undefined);
  }
}
