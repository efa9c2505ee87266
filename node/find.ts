import { isRegistryAddress, parseReference, type Reference } from '../core/index.js';
import type { ImageSettings, SnapshotRecord } from '../formats/index.js';
import { resolveSnapshot } from '../repository/index.js';
import type { ForeignDisk } from '../runtime/index.js';
import type { Node } from './open-node.js';

/** Here and in every use case, `ref` is as the user wrote it: a name, name:tag or snapshot id. */
export async function findSnapshot({ repository }: Node, ref: string, signal?: AbortSignal): Promise<SnapshotRecord> {
  return resolveSnapshot(repository, parseReference(ref), signal);
}

export type Origin = { record: SnapshotRecord; reference: Reference } | { foreign: ForeignDisk; image: ImageSettings };

/** A snapshot, or for docker://IMAGE an overlaybd image in its registry. */
export async function findOrigin(node: Node, ref: string, signal?: AbortSignal): Promise<Origin> {
  if (!isRegistryAddress(ref)) return { reference: parseReference(ref), record: await findSnapshot(node, ref, signal) };
  const { resolveForeignDisk } = await import('../builder/index.js');
  return resolveForeignDisk(ref, node.settings, signal);
}
