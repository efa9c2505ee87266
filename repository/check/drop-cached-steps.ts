import { committedKey, parseRefKey } from '../keys.js';
import { isCachedStep } from '../names/pattern.js';
import { removeName, removeReferences } from '../names/tagging.js';
import type { Repository } from '../repository.js';
import type { Impact } from './impact.js';

/** Removes damaged entries of the step cache, which the next build would reuse. Gives whether there were any. */
export async function dropCachedSteps(
  repository: Repository,
  { objects, subjects }: Impact,
  signal?: AbortSignal,
): Promise<boolean> {
  const unreadable = objects.flatMap(({ key }) => parseRefKey(key) ?? []).filter(isCachedStep);
  await removeReferences(repository, unreadable, signal);
  const cached = subjects.filter(({ names }) => names.some(isCachedStep));
  for (const subject of cached) {
    for (const name of subject.names.filter(isCachedStep)) {
      await removeName(repository, name, ({ record }) => record.nonce === subject.nonce, signal);
    }
    // Without its committed mark it no longer counts as a snapshot, and prune takes it.
    if (subject.names.every(isCachedStep) && subject.sandboxes.length === 0) {
      await repository.backend.delete([committedKey(subject)], { signal });
    }
  }
  return unreadable.length + cached.length > 0;
}
