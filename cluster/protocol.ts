// The calls between members. Each can be made twice. Fields may be added, since unknown ones are dropped.

import { z } from 'zod';
import { ListedNode, ListedSandbox, queryText, SandboxQuery } from '../client/index.js';
import { atMost } from '../core/index.js';
import { STATUS_REPORT } from '../server/index.js';

export const CALL_PREFIX = '/cluster/v1/';

/** The most sandboxes that one call can name, and so that a cluster can have. */
export const MAX_IDS = 1_000_000;
const MAX_CACHED_SNAPSHOTS = 4096;
const MAX_LAYERS = 16;
const MAX_COUNTERS = 256;
const MAX_NODES_LEFT_OUT = 256;

/** Any id or name, as a request's URL may have brought it. */
const NAME = queryText;
const listOf = <Entry extends z.ZodType>(entry: Entry, max = MAX_IDS): z.ZodArray<Entry> =>
  z.array(entry).check(atMost(max));
const IDS = listOf(z.string());

export const NODE_STATUS = ListedNode.extend({
  id: NAME,
  url: NAME.pipe(ListedNode.shape.url),
  usage: ListedNode.shape.usage.extend({ isDraining: z.boolean() }),
  /** The cache's counters, since the node started. */
  cache: z.record(z.string(), z.number()).check(atMost(MAX_COUNTERS)),
});
const NODE_FACTS = NODE_STATUS.omit({ state: true, silentMs: true });

/** `cached` has snapshots, and the prefixes of layers under them. */
const HOLDINGS = z.object({ sandboxes: IDS, cached: listOf(NAME, MAX_CACHED_SNAPSHOTS) });

/** What a start asks of a node. Without `identity` it is a boot, which any VMM can do. */
const NEEDS = z.object({
  snapshotId: NAME,
  /** The prefixes of layers that it shares with its siblings. */
  layers: z.optional(listOf(NAME, MAX_LAYERS)),
  memoryBytes: z.number(),
  identity: ListedNode.shape.identity.optional(),
});

const WHEREABOUTS = z.object({
  owner: z.nullable(z.string()),
  state: z.enum(['running', 'paused', 'lost']),
  checkpoint: z.object({ id: NAME, state: z.enum(['captured', 'committed']) }),
  autoResume: z.boolean(),
  /** Whether the node that answers could start it now. */
  hasRoom: z.boolean(),
});

const NOTHING = z.object({});

export type NodeFacts = z.infer<typeof NODE_FACTS>;
export type NodeStatus = z.infer<typeof NODE_STATUS>;
export type Holdings = z.infer<typeof HOLDINGS>;
export type Needs = z.infer<typeof NEEDS>;
export type Whereabouts = z.infer<typeof WHEREABOUTS>;

export interface Call<Request, Reply> {
  name: string;
  request: z.ZodType<Request>;
  reply: z.ZodType<Reply>;
}

function call<In, Out>(name: string, request: z.ZodType<In>, reply: z.ZodType<Out>): Call<In, Out> {
  return { name, request, reply };
}

export const SCHEDULER_CALLS = {
  /** `holdings` are sent when they have changed, or when the scheduler lacks them. */
  heartbeat: call(
    'heartbeat',
    z.object({ facts: NODE_FACTS, holdings: z.optional(HOLDINGS) }),
    z.object({ timeoutMs: z.number(), hasHoldings: z.boolean() }),
  ),
  /**
   * `isComplete` once the scheduler has run long enough to have heard every live node.
   * `isSettled` while it knows that each of the cluster's sandboxes is with one of them.
   */
  nodes: call(
    'nodes',
    z.object({ only: z.optional(NAME) }),
    z.object({ nodes: listOf(NODE_STATUS), isComplete: z.boolean(), isSettled: z.optional(z.boolean()) }),
  ),
  /** Node ids, the best first. */
  place: call('place', z.object({ needs: NEEDS, except: listOf(NAME, MAX_NODES_LEFT_OUT) }), IDS),
};

export const NODE_CALLS = {
  ping: call('ping', NOTHING, NOTHING),
  /** Any node answers for any sandbox, from the repository. Only the owner knows what is not committed yet. */
  find: call('find', z.object({ id: NAME }), z.nullable(WHEREABOUTS)),
  needs: call('needs', z.object({ reference: NAME }), NEEDS),
  /** The sandboxes in the repository besides these. */
  strays: call(
    'strays',
    z.object({ known: IDS }),
    listOf(z.object({ id: NAME, owner: z.nullable(z.string()), checkpointId: z.string() })),
  ),
  adopt: call(
    'adopt',
    z.object({ id: NAME, from: z.nullable(NAME) }),
    z.enum(['adopted', 'moved-on', 'owner-alive', 'owner-foreign']),
  ),
  /** Takes a sandbox if it is at rest. */
  take: call('take', z.object({ id: NAME }), NOTHING),
  /** The sandbox whose token signed a URL. */
  signer: call('signer', z.object({ method: NAME, url: NAME }), z.nullable(z.string())),
  /**
   * A page of the node's own, or with `known` of the cluster's strays. `revisions` covers those of `revisionsOf` that it
   * has, or without that all of them, matching or not.
   */
  list: call(
    'list',
    z.object({
      query: SandboxQuery.extend({ limit: z.number() }),
      except: IDS,
      known: z.optional(IDS),
      revisionsOf: z.optional(IDS),
    }),
    z.object({
      page: listOf(ListedSandbox),
      revisions: listOf(z.tuple([z.string(), z.number()])),
      mayLack: z.optional(z.boolean()),
    }),
  ),
  /** Null unless the node has that build or job. A build that is ready has a `snapshotId`. */
  work: call('work', z.object({ id: NAME }), z.nullable(z.object({ snapshotId: z.optional(z.string()) }))),
  /** Whether a build of that template has been begun here, and waits for its uploads and steps. */
  awaitsUploads: call('awaits-uploads', z.object({ template: NAME }), z.boolean()),
  status: call('status', z.object({ hasRepository: z.boolean() }), STATUS_REPORT),
  drain: call('drain', NOTHING, NOTHING),
};
