import type { SnapshotRecord } from '../../formats/index.js';
import { likenessInPlace } from '../../repository/commit/likeness.js';
import type { Repository } from '../../repository/index.js';
import { commitDisk } from './histories.js';

/** The same length with a few bytes put in, so that no later page is as it was. */
export function withInsertion(bytes: Buffer, text: string, at = 0) {
  return Buffer.concat([bytes.subarray(0, at), Buffer.from(text), bytes.subarray(at)], bytes.length);
}

/** It has no parent, so only its deltas keep the sibling's pages. */
export function commitLike(repository: Repository, name: string, disk: Buffer, sibling: SnapshotRecord) {
  return commitDisk(repository, name, disk, { likenesses: { disk: likenessInPlace(sibling.parts.disk) } });
}
