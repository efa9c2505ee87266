import { collect, formatReference } from '../../core/index.js';
import { findRefs, forkTree, type Repository, type TreeNode } from '../../repository/index.js';
import type { TreeRow } from './report.js';

export const MAX_TREE_NAMES = 300;

export async function readTemplateTree(
  repository: Repository,
  signal: AbortSignal,
  pattern?: string,
): Promise<{ rows: TreeRow[]; isCut: boolean }> {
  const refs = await collect(findRefs(repository, { pattern, limit: MAX_TREE_NAMES + 1 }, { signal }));
  const nodes = await forkTree(repository, refs.slice(0, MAX_TREE_NAMES), signal);
  return { rows: withoutSteps(nodes), isCut: refs.length > MAX_TREE_NAMES };
}

/** Leaves out ancestors with no name and one child, such as build steps and pauses. The child takes their place. */
export function withoutSteps(nodes: readonly TreeNode[]): TreeRow[] {
  const childCounts = new Map<string | null, number>();
  for (const { parent } of nodes) childCounts.set(parent, (childCounts.get(parent) ?? 0) + 1);

  const childPlaces = new Map<string | null, { depth: number; isLastChild?: boolean }>();
  return nodes.flatMap(({ id, parent, refs, createdAt, ...node }) => {
    const { depth = 0, isLastChild = node.isLastChild } = childPlaces.get(parent) ?? {};
    const isShown = refs.length > 0 || childCounts.get(id) !== 1;
    childPlaces.set(id, isShown ? { depth: depth + 1 } : { depth, isLastChild });
    if (!isShown) return [];
    const createdMs = createdAt === null ? null : Date.parse(createdAt);
    const names = refs.map(({ name, tag }) => formatReference({ name, tag }));
    return { id, names, depth, isLastChild, createdMs, logicalBytes: refs[0]?.size ?? null };
  });
}
