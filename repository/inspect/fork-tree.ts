import { forEachConcurrent, isoTime } from '../../core/index.js';
import { findRecord } from '../records.js';
import type { Repository } from '../repository.js';
import type { RefSummary } from './find-refs.js';

const CONCURRENT_LOOKUPS = 16;

export interface TreeNode {
  id: string;
  parent: string | null;
  /** Null for an ancestor that this repository does not hold. */
  createdAt: string | null;
  /** Those of the given refs that point at it. An ancestor may have none. */
  refs: RefSummary[];
  depth: number;
  isLastChild: boolean;
}

/** The snapshots of `refs` and their ancestors, each followed by its children, oldest first. */
export async function forkTree(
  repository: Repository,
  refs: Iterable<RefSummary> | AsyncIterable<RefSummary>,
  signal?: AbortSignal,
): Promise<TreeNode[]> {
  const nodes = new Map<string, TreeNode>();
  const add = ({ id, parent, createdAt }: Pick<TreeNode, 'id' | 'parent' | 'createdAt'>): TreeNode => {
    const node = nodes.get(id) ?? { id, parent, createdAt, refs: [], depth: 0, isLastChild: false };
    nodes.set(id, node);
    return node;
  };
  for await (const ref of refs) add(ref).refs.push(ref);

  await forEachConcurrent([...nodes.values()], CONCURRENT_LOOKUPS, async ({ parent }) => {
    for (let id = parent; id !== null && !nodes.has(id); ) {
      const node = add({ id, parent: null, createdAt: null });
      const record = await findRecord(repository, id, signal);
      if (record) Object.assign(node, { parent: record.parent, createdAt: isoTime(record.createdMs) });
      id = node.parent;
    }
  });
  return inTreeOrder([...nodes.values()]);
}

/** Not recursive, since a line may have any number of generations. */
function inTreeOrder(nodes: TreeNode[]): TreeNode[] {
  const newestFirst = new Map<string | null, TreeNode[]>();
  // An id starts with its time.
  for (const node of nodes.sort((a, b) => (a.id < b.id ? 1 : -1))) {
    node.isLastChild = !newestFirst.get(node.parent)?.push(node);
    if (node.isLastChild) newestFirst.set(node.parent, [node]);
  }
  const ordered: TreeNode[] = [];
  const waiting = newestFirst.get(null) ?? [];
  for (let node = waiting.pop(); node; node = waiting.pop()) {
    ordered.push(node);
    for (const child of newestFirst.get(node.id) ?? []) {
      child.depth = node.depth + 1;
      waiting.push(child);
    }
  }
  return ordered;
}
