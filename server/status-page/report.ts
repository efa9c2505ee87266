import { z } from 'zod';
import { atMost } from '../../core/index.js';

export const MAX_LISTED_SANDBOXES = 200;

const count = z.number().nonnegative();

/** A member's report is bounded by its bytes. */
const ANY_NUMBER = atMost(Infinity);

const TREE_ROW = z.object({
  id: z.string(),
  /** Empty for a snapshot that is shown only because lines part there. */
  names: z.array(z.string()).check(ANY_NUMBER),
  depth: count,
  isLastChild: z.boolean(),
  createdMs: z.number().nullable(),
  logicalBytes: count.nullable(),
});

const USAGE = z.object({
  measuredMs: z.number(),
  snapshots: count,
  logicalBytes: count,
  storedBytes: count,
  sharedBytes: count,
  reclaimableBytes: count,
  /** By `name:tag`, for the names in the tree. */
  freedBytes: z.record(z.string(), count).check(ANY_NUMBER),
});

/** No token, variable or metadata: any role may read this. */
const SANDBOX = z.object({
  id: z.string(),
  state: z.enum(['running', 'paused', 'lost']),
  revision: count,
  node: z.string().nullable(),
  template: z.string(),
  forkedFrom: z.string().optional(),
  cpus: count,
  memoryBytes: count,
  createdMs: z.number(),
});

const START = z.object({
  operation: z.enum(['create', 'resume']),
  totalMs: count,
  phaseMs: z.record(z.string(), z.number()).check(ANY_NUMBER),
});

const NODE = z.object({
  id: z.string(),
  vmm: z.string(),
  isDraining: z.boolean(),
  isDiskFull: z.boolean().optional(),
  running: count,
  paused: count,
  lost: count,
  pendingCommits: count,
  memoryBytes: count,
  maxMemoryBytes: count,
  /** A node of 0.1.0 has none of these. */
  countedMemoryBytes: count.optional(),
  usedMemoryBytes: count.optional(),
  reclaimedBytes: count.optional(),
  memoryPauses: count.optional(),
  isShortOfMemory: z.boolean().optional(),
  cache: z.object({ hits: count, misses: count, cacheBytes: count, peerBytes: count, storeBytes: count }),
  starts: z.array(START).check(ANY_NUMBER),
});

const REPOSITORY = z.object({
  /** Null until first measured. */
  tree: z.object({ rows: z.array(TREE_ROW).check(ANY_NUMBER), isCut: z.boolean() }).nullable(),
  usage: USAGE.nullable(),
  /** Sandboxes that a drained node has let go. */
  released: count,
});

/** What the page shows. A node gives its own, and a gateway merges those of its nodes. */
export const STATUS_REPORT = z.object({
  repository: REPOSITORY.nullable(),
  nodes: z.array(NODE).check(ANY_NUMBER),
  sandboxes: z.array(SANDBOX).check(ANY_NUMBER),
  /** What could not be found out, and why. */
  problems: z.array(z.string()).check(ANY_NUMBER),
});

export type StatusReport = z.infer<typeof STATUS_REPORT>;
export type RepositoryStatus = z.infer<typeof REPOSITORY>;
export type NodeFigures = z.infer<typeof NODE>;
export type SandboxRow = z.infer<typeof SANDBOX>;
export type TreeRow = z.infer<typeof TREE_ROW>;
export type Start = z.infer<typeof START>;

export interface ReportScope {
  /** A gateway asks only one of its nodes about the repository, which they share. */
  hasRepository: boolean;
}

const STATE_ORDER = ['lost', 'running', 'paused'];

/** What needs attention first, then the newest. One that is changing hands is listed once. */
export function listedSandboxes(sandboxes: readonly SandboxRow[]): SandboxRow[] {
  const latest = new Map([...sandboxes].sort((a, b) => a.revision - b.revision).map((row) => [row.id, row]));
  return [...latest.values()]
    .sort((a, b) => STATE_ORDER.indexOf(a.state) - STATE_ORDER.indexOf(b.state) || b.createdMs - a.createdMs)
    .slice(0, MAX_LISTED_SANDBOXES)
    .map((row) => SANDBOX.parse(row));
}

export function mergeReports(reports: readonly StatusReport[]): StatusReport {
  return {
    repository: reports.find(({ repository }) => repository)?.repository ?? null,
    nodes: reports.flatMap(({ nodes }) => nodes),
    sandboxes: listedSandboxes(reports.flatMap(({ sandboxes }) => sandboxes)),
    problems: reports.flatMap(({ problems }) => problems),
  };
}
