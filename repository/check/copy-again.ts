import type { WorkOptions } from '../../core/index.js';
import { commitCopy } from '../copy/copy-snapshot.js';
import { Lease } from '../handshake/lease.js';
import { committedKey } from '../keys.js';
import { readRef } from '../names/refs.js';
import { findRecord } from '../records.js';
import type { Repository } from '../repository.js';
import type { Subject } from './snapshots.js';

/** The last resort, when too little is left to mend in place: store the backup's copy under the same id and names. */
export async function copyAgain(
  repository: Repository,
  backup: Repository,
  subject: Subject,
  work: WorkOptions,
): Promise<void> {
  const { signal } = work;
  const original = await findRecord(backup, subject.id, signal);
  if (!original) return;
  await using _lease = new Lease(backup, original, 'repair');
  const names = [];
  for (const name of subject.names) {
    if ((await readRef(repository, name, signal))?.record.nonce === subject.nonce) names.push(name);
  }
  await commitCopy({ source: backup, target: repository }, original, names, {}, work);
  // Without its committed mark the damaged record is no longer found by id, and prune takes it.
  if (subject.sandboxes.length === 0) await repository.backend.delete([committedKey(subject)], { signal });
}
