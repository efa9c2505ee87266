import { createRoute } from '@hono/zod-openapi';
import { z } from 'zod';
import { ListedNode } from '../../client/index.js';
import { FAILURES, json, NO_CONTENT, needs } from '../../server/index.js';

const tags = ['nodes'];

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
