import { describeWorkingSets, readableHotSet, type WorkingSetDescription } from '../cache/index.js';
import type { WorkOptions } from '../core/index.js';
import {
  describeSnapshot,
  diffSnapshots,
  type SnapshotDescription,
  type SnapshotDifference,
} from '../repository/index.js';
import { findSnapshot } from './find.js';
import type { Node } from './open-node.js';

/** `pages` is null when the hot set cannot be read. */
export type Inspection = SnapshotDescription & {
  hotSet: { pages: number | null } | null;
  workingSets: WorkingSetDescription[];
};

export async function inspect(
  node: Node,
  ref: string,
  options: WorkOptions & { maxAncestors?: number },
): Promise<Inspection> {
  const record = await findSnapshot(node, ref, options.signal);
  const [description, workingSets] = await Promise.all([
    describeSnapshot(node.repository, record, options),
    describeWorkingSets(node.repository, record, options.signal),
  ]);
  const { hotSet, labels = {} } = description;
  const pages = (hotSet && (await readableHotSet(node.repository, record, options.signal))?.pages) ?? null;
  return { ...description, labels, hotSet: hotSet && { ...hotSet, pages }, workingSets };
}

export async function diff(node: Node, refA: string, refB: string, work: WorkOptions): Promise<SnapshotDifference> {
  const [a, b] = [await findSnapshot(node, refA, work.signal), await findSnapshot(node, refB, work.signal)];
  return diffSnapshots(node.repository, a, b, work);
}
