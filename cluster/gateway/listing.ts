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
const MAX_ROUNDS = 8;

type Query = z.output<typeof SandboxQuery>;
type Request = Omit<z.output<typeof NODE_CALLS.list.request>, 'known'>;
type Part = z.output<typeof NODE_CALLS.list.reply> & { node: NodeStatus };

async function askAll(
  fleet: Fleet,
  nodes: readonly NodeStatus[],
  requestTo: (node: NodeStatus) => Request,
): Promise<Part[]> {
  const parts = nodes.map(async (node) => {
    const reply = await fleet.link.call(node, NODE_CALLS.list, requestTo(node)).catch(orSilence);
    return reply ? [{ node, ...reply }] : [];
  });
  return (await Promise.all(parts)).flat();
}

/** From the records of the sandboxes that none of these nodes has. That lists every record. */
async function pageOfStrays(fleet: Fleet, nodes: readonly NodeStatus[], query: Query): Promise<ListedSandbox[]> {
  const parts = await askAll(fleet, nodes, () => ({ query: { ...query, limit: 0 }, except: [] }));
  const known = parts.flatMap(({ revisions }) => revisions.map(([id]) => id));
  const candidates = fleet.ordered().filter(({ id }) => parts.some(({ node }) => node.id === id));
  return (await fleet.askOne(NODE_CALLS.list, { query, except: [], known }, candidates, STORE_CALL_TIMEOUT_MS)).reply
    .page;
}

/**
 * Merges a page from each node. While one is away or drains, the records speak for its sandboxes, so that none is
 * missing. A node that has just lost a sandbox may still show it, so the highest revision counts.
 */
async function listAcross(fleet: Fleet, wanted: Query): Promise<Page<ListedSandbox>> {
  // One more than a page tells whether there is another.
  const query = { ...wanted, limit: wanted.limit + 1 };
  const { living } = fleet;
  const stale = new Map<string, string[]>(living.map(({ id }) => [id, []]));
  const pageFrom = ({ id }: NodeStatus): Request => ({ query, except: stale.get(id) ?? [], revisionsOf: [] });
  let parts = await askAll(fleet, living, pageFrom);
  const nodes = parts.map(({ node }) => node);
  const isWhole =
    fleet.isSettled && nodes.length > 0 && nodes.length === living.length && !parts.some(({ mayLack }) => mayLack);
  const strays = isWhole ? [] : await pageOfStrays(fleet, nodes, query);

  for (let round = 1; ; round++) {
    const shown = new Map(
      [...strays, ...parts.flatMap(({ page }) => page)]
        .sort((a, b) => a.revision - b.revision)
        .map((item) => [item.sandboxID, item]),
    );
    const merged = pageOfSandboxes([...shown.values()], wanted);
    if (nodes.length === 1 || merged.items.length === 0 || round === MAX_ROUNDS) return merged;
    const check = {
      query: { ...query, limit: 0 },
      except: [],
      revisionsOf: merged.items.map(({ sandboxID }) => sandboxID),
    };
    const outdated = (await askAll(fleet, nodes, () => check)).flatMap(({ node, revisions }) =>
      revisions.flatMap(([id, revision]) => {
        const item = shown.get(id);
        return item && item.clientID !== node.id && item.revision < revision && !strays.includes(item) ? [item] : [];
      }),
    );
    if (outdated.length === 0) return merged;
    for (const { clientID, sandboxID } of outdated) stale.get(clientID)?.push(sandboxID);
    parts = await askAll(fleet, nodes, pageFrom);
  }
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
