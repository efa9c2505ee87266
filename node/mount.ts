import { badInput, isRegistryAddress } from '../core/index.js';
import { type MountedSnapshot, type MountRequest, mountSnapshot } from '../runtime/index.js';
import { findOrigin } from './find.js';
import type { Node } from './open-node.js';

export async function mount(
  node: Node,
  ref: string,
  request: MountRequest,
  signal?: AbortSignal,
): Promise<MountedSnapshot & { id: string | null }> {
  if (request.recordsTouches && isRegistryAddress(ref)) {
    throw badInput('bad-usage', 'An image in a registry has no hot set.', 'Leave out --record.');
  }
  const origin = await findOrigin(node, ref, signal);
  return { ...(await mountSnapshot(node, origin, request)), id: 'record' in origin ? origin.record.id : null };
}
