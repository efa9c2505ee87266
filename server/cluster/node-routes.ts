import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { FAILURES, json, NO_CONTENT, needs } from '../routes/declare.js';
import { NODE_STATUS } from './protocol.js';

const tags = ['nodes'];

const count = z.number().default(0);

/** What clients see of a node. Parsing drops the rest, so the members' own protocol can grow apart from it. */
export const ListedNode = NODE_STATUS.pick({
  id: true,
  url: true,
  state: true,
  silentMs: true,
  identity: true,
  starts: true,
})
  .extend({
    usage: NODE_STATUS.shape.usage.omit({ isDraining: true }),
    cache: z.object({ hits: count, misses: count, cacheBytes: count, storeBytes: count, peerBytes: count }),
  })
  .meta({ id: 'Node' });
export type ListedNode = z.output<typeof ListedNode>;

export const NODE_ROUTES = {
  list: createRoute({
    method: 'get',
    tags,
    ...needs('read-only'),
    path: '/nodes',
    summary: 'List the nodes, as of their last heartbeats',
    responses: { 200: json(z.array(ListedNode)), ...FAILURES },
  }),
  drain: createRoute({
    method: 'post',
    tags,
    ...needs('admin'),
    path: '/nodes/{nodeID}/drain',
    summary: 'Pause, commit and release all that a node holds. It takes nothing more until it is restarted',
    request: { params: z.object({ nodeID: z.string() }) },
    responses: NO_CONTENT,
  }),
};
