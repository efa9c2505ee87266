import { badInput, parseReference, parseRefName, type RefName, type WorkOptions } from '../core/index.js';
import {
  parseLabels,
  removeChosenNames,
  removeReferences,
  setPinned,
  tagSnapshot,
  writableName,
} from '../repository/index.js';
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

/** Either `refs`, or a pattern and labels as `ls` takes them. */
export interface Selection {
  refs?: readonly string[];
  match?: string;
  labels?: readonly string[];
  dryRun?: boolean;
}

export interface Removal {
  dryRun: boolean;
  removed: RefName[];
  /** Those that matched, and stay because they are pinned. */
  pinned: RefName[];
}

export async function removeSelection(
  { repository }: Node,
  { refs = [], match, labels = [], dryRun = false }: Selection,
  work: WorkOptions = {},
): Promise<Removal> {
  const isQuery = match !== undefined || labels.length > 0;
  if (isQuery === refs.length > 0) {
    const message = isQuery ? 'Names were given beside a match or a label.' : 'No name was given.';
    throw badInput('bad-usage', message, 'Give names, or choose them with --match and --label.');
  }
  if (isQuery) {
    const query = { pattern: match, labels: parseLabels(labels) };
    return { dryRun, ...(await removeChosenNames(repository, query, { ...work, dryRun })) };
  }
  return {
    dryRun,
    removed: await removeReferences(repository, refs.map(parseReference), work.signal, dryRun),
    pinned: [],
  };
}
