// The gateway declares the daemon's own routes, so both check keys and requests alike. This says where each goes.
import type { RouteConfig } from '@hono/zod-openapi';
import { ListedNode } from '../../client/index.js';
import { present } from '../../core/index.js';
import type { Api } from '../../server/index.js';
import {
  addStatusRoute,
  BROWSE_PATH,
  FILE_ROUTES,
  JOB_ROUTES,
  needs,
  REPOSITORY_ROUTES,
  SANDBOX_ROUTES,
  TEMPLATE_ROUTES,
} from '../../server/index.js';
import { NODE_CALLS } from '../protocol.js';
import type { Cluster, Handler } from './cluster.js';
import { namedNode, toAnyNode } from './forwarding.js';
import { latestMetrics, list, listRunning } from './listing.js';
import { NODE_ROUTES } from './node-routes.js';
import { create, describe, fork, resume, toOwner } from './sandbox-handlers.js';
import { gatherStatus } from './status.js';
import { addTags, linkUpload, listJobs, registerBuild, toBuild, toJob, upload } from './work-handlers.js';

const listNodes: Handler = async ({ fleet }, c) =>
  c.json(fleet.all.sort((a, b) => a.id.localeCompare(b.id)).map((node) => ListedNode.parse(node)));

const drainNode: Handler = async ({ fleet }, c) => {
  await fleet.link.call(await namedNode(fleet, present(c.req.param('nodeID'))), NODE_CALLS.drain, {}, c.req.raw.signal);
  await fleet.refresh();
  return c.body(null, 204);
};

export function addGatewayRoutes(api: Api, cluster: Cluster): void {
  /** A route with no handler of its own goes to the owner of the sandbox in its path, or else to any node. */
  function add<Name extends string>(
    routes: Record<Name, RouteConfig>,
    own: { [Key in NoInfer<Name>]?: Handler },
  ): void {
    for (const name in routes) {
      const route: RouteConfig = routes[name];
      const handler = own[name] ?? (route.path.includes('{sandboxID}') ? toOwner : toAnyNode);
      api.openapi(route, (c) => handler(cluster, c));
    }
  }

  add(SANDBOX_ROUTES, {
    create,
    createV1: create,
    connect: resume,
    connectV1: resume,
    resume,
    fork,
    get: describe,
    list,
    listV1: listRunning,
    latestMetrics,
  });
  add(TEMPLATE_ROUTES, {
    addTags,
    register: registerBuild,
    uploadLink: linkUpload,
    upload,
    start: toBuild,
    status: toBuild,
  });
  add(REPOSITORY_ROUTES, {});
  add(FILE_ROUTES, {});
  add(JOB_ROUTES, { list: listJobs, get: toJob, cancel: toJob });
  add(NODE_ROUTES, { list: listNodes, drain: drainNode });
  addStatusRoute(api, () => gatherStatus(cluster.fleet));
  api.get(BROWSE_PATH, needs('read-only').middleware, (c) => toAnyNode(cluster, c));
}
