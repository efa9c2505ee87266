import {
  type FindOptions,
  findRefs,
  forkTree,
  parseLabels,
  type RefQuery,
  type RefSummary,
  type TreeNode,
} from '../repository/index.js';
import type { Node } from './open-node.js';

/** A label is KEY or KEY=VALUE. */
export type NameQuery = Omit<RefQuery, 'labels'> & FindOptions & { labels?: string[] };

export function listNames({ repository }: Node, query: NameQuery): AsyncGenerator<RefSummary> {
  return findRefs(repository, { ...query, labels: parseLabels(query.labels ?? []) }, query);
}

export function listTree(node: Node, query: NameQuery): Promise<TreeNode[]> {
  return forkTree(node.repository, listNames(node, query), query.signal);
}
