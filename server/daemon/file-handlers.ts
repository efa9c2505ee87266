import { getHeapStatistics } from 'node:v8';
import type { Context } from 'hono';
import { ReadPool, ReadShare } from '../../formats/index.js';
import { archiveFiles, diffFiles, type FilesOptions, listFiles, readFile } from '../../node/index.js';
import type { Api, ApiEnv } from '../http/api.js';
import { sendChunks } from '../http/send-chunks.js';
import { pageOfFiles } from '../routes/file-paging.js';
import { FILE_ROUTES as ROUTES, WARNING_HEADER } from '../routes/file-routes.js';
import { addBrowseRoute } from '../status-page/browse/route.js';
import type { Daemon } from './daemon.js';

/** `headers` fills up as the use case runs. A warning holds nothing that a guest or a caller wrote. */
function callOf(c: Context<ApiEnv>, share: ReadShare): { headers: Record<string, string>; options: FilesOptions } {
  const headers: Record<string, string> = {};
  const onWarning = (message: string): void => {
    headers[WARNING_HEADER] = `${headers[WARNING_HEADER] ?? ''} ${message}`.trim();
  };
  return { headers, options: { signal: c.req.raw.signal, onWarning, share } };
}

/** A guest's bytes must never be shown as a page of this origin. */
const DOWNLOAD = { 'content-disposition': 'attachment', 'x-content-type-options': 'nosniff' };

export function addFileRoutes(api: Api, { node }: Daemon): void {
  // A download lasts as long as its client likes, so it must not take the room of lists and comparisons.
  const poolBytes = getHeapStatistics().heap_size_limit / 4;
  const [pages, downloads] = [new ReadPool(poolBytes), new ReadPool(poolBytes)];

  api.openapi(ROUTES.list, async (c) => {
    const { path, recursive, ...paging } = c.req.valid('query');
    using share = new ReadShare(pages);
    const { headers, options } = callOf(c, share);
    const page = await pageOfFiles(paging, (resumeAfter) =>
      listFiles(node, c.req.valid('param').ref, { ...options, path, recursive, resumeAfter }),
    );
    return c.json(page.items, 200, { ...headers, ...page.headers });
  });

  api.openapi(ROUTES.content, async (c) => {
    using share = new ReadShare(downloads);
    const { headers, options } = callOf(c, share);
    Object.assign(headers, DOWNLOAD, { 'content-type': 'application/octet-stream' });
    const onSize = (bytes: number): void => {
      headers['content-length'] = String(bytes);
    };
    return await sendChunks(
      c,
      readFile(node, c.req.valid('param').ref, c.req.valid('query').path, { ...options, onSize }),
      200,
      headers,
    );
  });

  api.openapi(ROUTES.archive, async (c) => {
    using share = new ReadShare(downloads);
    const { headers, options } = callOf(c, share);
    Object.assign(headers, DOWNLOAD, { 'content-type': 'application/x-tar' });
    return await sendChunks(
      c,
      archiveFiles(node, c.req.valid('param').ref, c.req.valid('query').path, options),
      200,
      headers,
    );
  });

  api.openapi(ROUTES.diff, async (c) => {
    const { ref, later } = c.req.valid('param');
    const { path, patch, ...paging } = c.req.valid('query');
    using share = new ReadShare(pages);
    const { headers, options } = callOf(c, share);
    const page = await pageOfFiles(paging, (resumeAfter) =>
      diffFiles(node, ref, later, { ...options, path, patch, resumeAfter }),
    );
    return c.json(page.items, 200, { ...headers, ...page.headers });
  });

  addBrowseRoute(api, node, pages);
}
