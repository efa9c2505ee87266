import { badInput } from '../core/index.js';
import {
  type FindOptions,
  findRefs,
  forkTree,
  type RefQuery,
  type RefSummary,
  type TreeNode,
} from '../repository/index.js';
import type { Node } from './open-node.js';

/** A label is KEY or KEY=VALUE. */
export type NameQuery = Omit<RefQuery, 'labels'> & FindOptions & { labels?: string[] };

export function listNames({ repository }: Node, query: NameQuery): AsyncGenerator<RefSummary> {
  const labels = query.labels?.map((entry) => {
    const [, key, value] = /^([^=]+)(?:=(.*))?$/s.exec(entry) ?? [];
    if (key) return { key, value };
    throw badInput('bad-label', `${JSON.stringify(entry)} is not a label.`, 'Write KEY or KEY=VALUE.');
  });
  return findRefs(repository, { ...query, labels }, query);
}

export function listTree(node: Node, query: NameQuery): Promise<TreeNode[]> {
  return forkTree(node.repository, listNames(node, query), query.signal);
}
