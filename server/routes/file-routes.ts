import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { flag, PAGING, queryText, time } from '../../client/index.js';
import { FAILURES, json, NEXT_PAGE, needs } from '../http/declare.js';

export const WARNING_HEADER = 'snapyard-warning';

// A disk holds whatever secrets its guest had, and so may its names.
const READ = { method: 'get' as const, tags: ['files'], ...needs('user') };

const ref = z.string().describe('A name, name:tag or snapshot id, with "/" written as %2F.');
const params = z.object({ ref });
const path = queryText.describe("A path on the snapshot's disk.");
const type = z.enum(['file', 'directory', 'symlink', 'character-device', 'block-device', 'fifo', 'socket']);

const ListedFile = z
  .object({
    path: z.string(),
    type,
    size: z.number(),
    mode: z.number().describe('The twelve permission bits.'),
    uid: z.number(),
    gid: z.number(),
    modifiedAt: time,
    target: z.string().optional(),
  })
  .meta({ id: 'ListedFile' });

const FileChange = z
  .object({ path: z.string(), change: z.enum(['added', 'changed', 'removed']), type, patch: z.string().optional() })
  .meta({ id: 'FileChange' });

const BINARY = { schema: { type: 'string' as const, format: 'binary' } };

export const FILE_ROUTES = {
  list: createRoute({
    ...READ,
    path: '/repository/refs/{ref}/files',
    summary: "List files on a snapshot's disk",
    request: { params, query: z.object({ path: path.optional(), recursive: flag.optional(), ...PAGING }) },
    responses: { 200: json(z.array(ListedFile), NEXT_PAGE), ...FAILURES },
  }),
  content: createRoute({
    ...READ,
    path: '/repository/refs/{ref}/files/content',
    summary: 'Read a file',
    request: { params, query: z.object({ path }) },
    responses: { 200: { description: 'Its bytes.', content: { 'application/octet-stream': BINARY } }, ...FAILURES },
  }),
  archive: createRoute({
    ...READ,
    path: '/repository/refs/{ref}/files/archive',
    summary: 'Copy a file or a folder out',
    request: { params, query: z.object({ path }) },
    responses: { 200: { description: 'A tar of it.', content: { 'application/x-tar': BINARY } }, ...FAILURES },
  }),
  diff: createRoute({
    ...READ,
    path: '/repository/refs/{ref}/files/diff/{later}',
    summary: 'List the files that differ between two snapshots',
    request: {
      params: z.object({ ref, later: ref }),
      query: z.object({ path: path.optional(), patch: flag.optional(), ...PAGING }),
    },
    responses: { 200: json(z.array(FileChange), NEXT_PAGE), ...FAILURES },
  }),
};
