import { z } from 'zod';
import { type ListedSandbox, Metric, SandboxQuery } from '../../client/index.js';
import { type Page, pageOfSandboxes } from '../../server/index.js';
import { orSilence } from '../link.js';
import { NODE_CALLS, type NodeStatus } from '../protocol.js';
import type { Handler } from './cluster.js';
import type { Fleet } from './fleet.js';
import { gather } from './forwarding.js';
import { STORE_CALL_TIMEOUT_MS } from './locator.js';

const NO_LIMIT = 2 ** 31;

/**
 * Merges a page from each node with one from the records of all other sandboxes, so that none is missing while its
 * node is away. A node that has just lost a sandbox may still show it, so the highest revision counts.
 */
async function listAcross(fleet: Fleet, wanted: z.output<typeof SandboxQuery>): Promise<Page<ListedSandbox>> {
  // One more than a page tells whether there is another.
  const query = { ...wanted, limit: wanted.limit + 1 };
  const ask = (node: NodeStatus, except: string[] = []): Promise<z.output<typeof NODE_CALLS.list.reply>> =>
    fleet.link.call(node, NODE_CALLS.list, { query, except });
  const asked = await Promise.all(fleet.living.map(async (node) => ({ node, part: await ask(node).catch(orSilence) })));
  const parts = asked.flatMap(({ node, part }) => (part ? [{ node, ...part }] : []));

  const latest = new Map<string, { revision: number; node: NodeStatus }>();
  for (const { node, revisions } of parts) {
    for (const [id, revision] of revisions)
      if (revision > (latest.get(id)?.revision ?? -1)) latest.set(id, { revision, node });
  }
  const pages = parts.map(async ({ node, page, revisions }) => {
    const stale = revisions.map(([id]) => id).filter((id) => latest.get(id)?.node !== node);
    return stale.length === 0 ? page : (await ask(node, stale)).page;
  });
  const answering = new Set(parts.map(({ node }) => node.id));
  const candidates = fleet.ordered().filter(({ id }) => answering.has(id));
  const rest = { query, except: [], known: [...latest.keys()] };
  const strays = fleet.askOne(NODE_CALLS.list, rest, candidates, STORE_CALL_TIMEOUT_MS).then(({ reply }) => reply.page);
  return pageOfSandboxes((await Promise.all([...pages, strays])).flat(), wanted);
}

export const list: Handler = async ({ fleet }, c) => {
  const { items, headers } = await listAcross(fleet, SandboxQuery.parse(c.req.query()));
  return c.json(items, 200, headers);
};

export const listRunning: Handler = async ({ fleet }, c) => {
  const metadata = c.req.query('metadata');
  return c.json((await listAcross(fleet, { metadata, state: 'running', order: 'desc', limit: NO_LIMIT })).items);
};

export const latestMetrics: Handler = async (cluster, c) => {
  const parts = await gather(cluster, c, z.object({ sandboxes: z.record(z.string(), Metric) }));
  return c.json({ sandboxes: Object.fromEntries(parts.flatMap(({ sandboxes }) => Object.entries(sandboxes))) });
};
