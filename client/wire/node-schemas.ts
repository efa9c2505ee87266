import { z } from 'zod';
import { identityFields } from '../../runtime/index.js';

const count = z.number().default(0);

/** What clients see of a node. Parsing drops the rest, so the members' own protocol can grow apart from it. */
export const ListedNode = z
  .object({
    id: z.string(),
    url: z.url(),
    /** A `silent` node is given no new work. A `dead` one loses its sandboxes. */
    state: z.enum(['ready', 'draining', 'silent', 'dead']),
    silentMs: z.number(),
    identity: z.object({ ...identityFields(z.string(), z.number()), cpuFeatures: z.string().max(1024).optional() }),
    /** Creates and resumes: how many, and how long the latest took. */
    starts: z.object({ count: z.number(), medianMs: z.number(), p99Ms: z.number() }),
    usage: z.object({
      running: z.number(),
      paused: z.number(),
      lost: z.number(),
      pendingCommits: z.number(),
      memoryBytes: z.number(),
      maxMemoryBytes: z.number(),
      /** What counts against that limit, which is less than is promised where a node admits by use. */
      countedMemoryBytes: z.number().optional(),
      usedMemoryBytes: z.number().optional(),
      maxSandboxes: z.number(),
      /** Its state directory is full, so guests' writes wait and it starts nothing. */
      isDiskFull: z.boolean().optional(),
    }),
    cache: z.object({ hits: count, misses: count, cacheBytes: count, storeBytes: count, peerBytes: count }),
  })
  .meta({ id: 'Node' });
export type ListedNode = z.output<typeof ListedNode>;
