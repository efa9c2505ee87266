import { parseReference, parseRefName, type RefName } from '../core/index.js';
import { removeReferences, setPinned, tagSnapshot, writableName } from '../repository/index.js';
import { findSnapshot } from './find.js';
import type { Node } from './open-node.js';

/** Gives the snapshot's id. Without `pinned`, a name that was pinned stays so. */
export async function addNames(
  node: Node,
  ref: string,
  names: readonly RefName[],
  { pinned, signal }: { pinned?: boolean; signal?: AbortSignal } = {},
): Promise<string> {
  const writable = names.map(writableName);
  const record = await findSnapshot(node, ref, signal);
  await tagSnapshot(node.repository, record, writable, signal);
  if (pinned !== undefined) for (const name of writable) await setPinned(node.repository, name, pinned, signal);
  return record.id;
}

export async function pinNames(
  { repository }: Node,
  texts: string[],
  pinned: boolean,
  signal?: AbortSignal,
): Promise<RefName[]> {
  const names = texts.map(parseRefName);
  await repository.exists(signal);
  for (const name of names) await setPinned(repository, name, pinned, signal);
  return names;
}

export async function removeNames({ repository }: Node, refs: string[], signal?: AbortSignal): Promise<RefName[]> {
  return removeReferences(repository, refs.map(parseReference), signal);
}
