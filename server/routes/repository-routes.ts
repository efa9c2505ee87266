import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { flag, PAGING, textMap, time } from '../../client/index.js';
import { atMost } from '../../core/index.js';
import { OWNERS } from '../../repository/index.js';
import { FAILURES, json, NEXT_PAGE, NO_CONTENT, needs } from '../http/declare.js';

const tags = ['repository'];
const READ = { method: 'get' as const, tags, ...needs('read-only') };

const ref = z.string().describe('A name, name:tag or snapshot id, with "/" written as %2F.');
const params = z.object({ ref });
const pattern = z.string().optional().describe('A name, name:tag, or a pattern with * and ?.');
export const labelQuery = z
  .array(z.string())
  .check(atMost(64))
  .optional()
  .describe('Each is KEY or KEY=VALUE, and all must be there.');

const Ref = z
  .object({
    name: z.string(),
    tag: z.string(),
    id: z.string(),
    parent: z.string().nullable(),
    createdAt: time,
    taggedAt: time,
    pinned: z.boolean(),
    size: z.number(),
    labels: textMap,
  })
  .meta({ id: 'Ref' });

const Description = z.object({
  id: z.string(),
  parent: z.string().nullable(),
  createdAt: time,
  parts: z.record(z.string(), z.object({ size: z.number() })),
});

const Usage = z.object({
  format: z.number().nullable(),
  snapshots: z.number(),
  logicalBytes: z.number(),
  storedBytes: z.number(),
  sharedBytes: z.number(),
  reclaimableBytes: z.number(),
  owners: z.array(z.object({ owner: z.enum(OWNERS), storedBytes: z.number() })).describe('They add up to storedBytes.'),
  names: z.array(
    z.object({ name: z.string(), tag: z.string().nullable(), logicalBytes: z.number(), freedBytes: z.number() }),
  ),
});

const Names = z.array(Ref.pick({ name: true, tag: true }));

const BYTES = { content: { 'application/octet-stream': { schema: { type: 'string' as const, format: 'binary' } } } };

export const REPOSITORY_ROUTES = {
  list: createRoute({
    ...READ,
    path: '/repository/refs',
    summary: 'List names',
    request: { query: z.object({ pattern, label: z.string().optional().describe('KEY or KEY=VALUE.'), ...PAGING }) },
    responses: { 200: json(z.array(Ref), NEXT_PAGE), ...FAILURES },
  }),
  inspect: createRoute({
    ...READ,
    path: '/repository/refs/{ref}',
    summary: 'Show a snapshot',
    request: { params },
    responses: { 200: json(Description, 'It has more fields, as `snapyard inspect --json` does.'), ...FAILURES },
  }),
  tag: createRoute({
    method: 'put',
    tags,
    ...needs('user'),
    path: '/repository/refs/{ref}',
    summary: 'Point a name at a snapshot',
    request: { params, body: json(z.strictObject({ target: z.string(), pinned: z.boolean().optional() })) },
    responses: { 200: json(Ref.pick({ id: true, name: true, tag: true })), ...FAILURES },
  }),
  remove: createRoute({
    method: 'delete',
    tags,
    ...needs('user'),
    path: '/repository/refs/{ref}',
    summary: 'Remove a name, or every name of a snapshot',
    request: { params },
    responses: NO_CONTENT,
  }),
  removeMany: createRoute({
    method: 'post',
    tags,
    ...needs('user'),
    path: '/repository/remove',
    summary: 'Remove the names that are given, or those that a pattern and labels choose',
    request: {
      body: json(
        z.strictObject({
          refs: z.array(z.string()).check(atMost(1000)).optional(),
          match: pattern,
          labels: labelQuery,
          dryRun: z.boolean().optional(),
        }),
      ),
    },
    responses: { 200: json(z.object({ dryRun: z.boolean(), removed: Names, pinned: Names })), ...FAILURES },
  }),
  read: createRoute({
    method: 'get',
    tags,
    // Memory and disks hold whatever secrets their guests had.
    ...needs('user'),
    path: '/repository/refs/{ref}/parts/{part}',
    summary: 'Read a part, or one range of it',
    request: { params: z.object({ ref, part: z.string() }), headers: z.object({ range: z.string().optional() }) },
    responses: {
      200: { description: 'The part.', ...BYTES },
      206: { description: 'The range.', ...BYTES },
      ...FAILURES,
    },
  }),
  usage: createRoute({
    ...READ,
    path: '/repository/usage',
    summary: 'Logical, stored, shared and reclaimable bytes',
    request: {
      query: z.object({
        pattern,
        byName: flag.optional(),
        limit: z.coerce.number().int().min(1).optional().describe('Only the names that free the most.'),
      }),
    },
    responses: { 200: json(Usage), ...FAILURES },
  }),
};
