// Builds and jobs live on one node. Any gateway finds that node by asking.
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { z } from 'zod';
import { notFound, present } from '../../core/index.js';
import { badUploadLink, nameOfTemplate } from '../../server/index.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Handler } from './cluster.js';
import type { Fleet } from './fleet.js';
import { ask, firstAlive, gather, namedNode, pass } from './forwarding.js';

/** A snapshot's id is a UUID of version 7, and a build's of version 4. */
const BUILD_ID = /(?<=^|:)[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[\da-f]{4}-[\da-f]{12}$/;

const text = z.string().optional().catch(undefined);
const NAMES = z.object({ name: text, alias: text, target: text, fromTemplate: text });

/** Only the node that made a build knows which snapshot its id stands for. */
export async function withoutBuildId(fleet: Fleet, template: string): Promise<string> {
  const id = BUILD_ID.exec(template)?.[0];
  if (id === undefined) return template;
  const found = await fleet.search(NODE_CALLS.work, { id }, fleet.ordered(template.split(':')[0]));
  return found?.reply.snapshotId ? template.replace(BUILD_ID, found.reply.snapshotId) : template;
}

/** An upload names only its template, so all builds of one that wait for uploads must be on one node. */
async function builderOf(fleet: Fleet, template: string, nodes: NodeStatus[]): Promise<NodeStatus> {
  return (await fleet.search(NODE_CALLS.awaitsUploads, { template }, nodes))?.node ?? firstAlive(fleet, nodes);
}

async function holderOf(fleet: Fleet, noun: 'build' | 'job', id = '', template?: string): Promise<NodeStatus> {
  const found = await fleet.search(NODE_CALLS.work, { id }, fleet.ordered(template));
  if (found) return found.node;
  const hint = `A ${noun} ends with its node. See snapyard nodes, and start it again.`;
  throw notFound(`${noun}-not-found`, `No node that answers has the ${noun} ${JSON.stringify(id)}.`, hint);
}

export const registerBuild: Handler = async (cluster, c) => {
  const written = NAMES.parse(await c.req.json());
  const { name } = nameOfTemplate(written.name ?? written.alias ?? '');
  const ready = cluster.fleet.ordered(name).filter(({ state }) => state === 'ready');
  return pass(cluster, await builderOf(cluster.fleet, name, ready), c);
};

export const linkUpload: Handler = async (cluster, c) => {
  const template = present(c.req.param('templateID'));
  const node = await builderOf(cluster.fleet, template, cluster.fleet.ordered(template));
  const answer = await ask(cluster, node, c);
  const link = answer.read(z.looseObject({ url: z.string() }));
  return link ? c.json({ ...link, url: `${link.url}&node=${encodeURIComponent(node.id)}` }, 201) : answer.toResponse();
};

/** It has no key. The node checks the link's grant. */
export const upload: Handler = async ({ fleet, relay }, c) => {
  const id = c.req.query('node') ?? '';
  if (!fleet.get(id)) throw badUploadLink();
  await relay.stream(await namedNode(fleet, id), c.env.outgoing, c.req.raw.signal);
  return RESPONSE_ALREADY_SENT;
};

export const toBuild: Handler = async (cluster, c) => {
  const { fleet } = cluster;
  const node = await holderOf(fleet, 'build', c.req.param('buildID'), c.req.param('templateID'));
  const base = c.req.method === 'POST' ? NAMES.parse(await c.req.json()).fromTemplate : undefined;
  return pass(cluster, node, c, base ? { fromTemplate: await withoutBuildId(fleet, base) } : undefined);
};

export const addTags: Handler = async (cluster, c) => {
  const { fleet } = cluster;
  const target = await withoutBuildId(fleet, NAMES.parse(await c.req.json()).target ?? '');
  return pass(cluster, await firstAlive(fleet, fleet.ordered()), c, { target });
};

export const toJob: Handler = async (cluster, c) =>
  pass(cluster, await holderOf(cluster.fleet, 'job', c.req.param('jobID')), c);

export const listJobs: Handler = async (cluster, c) => {
  const jobs = (await gather(cluster, c, z.array(z.looseObject({ createdAt: z.string() })))).flat();
  return Response.json(jobs.sort((a, b) => a.createdAt.localeCompare(b.createdAt)));
};
