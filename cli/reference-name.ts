import { formatReference, type Reference } from '../core/index.js';

/** `name:tag`, or nothing for a snapshot that was given by its id. */
export function nameOf(reference: Reference): string | undefined {
  return 'id' in reference ? undefined : formatReference(reference);
}
