import { badInput } from './errors.js';
import { isSnapshotId } from './ids.js';
import { shortened } from './schemas.js';

export const DEFAULT_TAG = 'latest';
const MAX_NAME_LENGTH = 200;
const NAME_SHAPE = /^[a-z0-9][a-z0-9._-]*(\/[a-z0-9][a-z0-9._-]*)*$/;
const TAG_SHAPE = /^[A-Za-z0-9_][A-Za-z0-9._-]{0,99}$/;

export interface RefName {
  name: string;
  tag: string;
}

/** What a user may type to mean a snapshot. */
export type Reference = RefName | { id: string };

export function parseRefName(text: string): RefName {
  const colon = text.indexOf(':');
  const name = colon < 0 ? text : text.slice(0, colon);
  const tag = colon < 0 ? DEFAULT_TAG : text.slice(colon + 1);
  if (name.length > MAX_NAME_LENGTH || !NAME_SHAPE.test(name)) {
    throw badInput(
      'bad-name',
      `${JSON.stringify(shortened(name))} is not a valid name.`,
      `Use up to ${MAX_NAME_LENGTH} lower-case letters, digits and ". _ - /", with a letter or digit first and after each "/".`,
    );
  }
  if (isSnapshotId(name)) {
    throw badInput('bad-name', `The name ${name} is shaped like a snapshot id.`, 'Choose a name that is not a UUID.');
  }
  if (!TAG_SHAPE.test(tag)) {
    throw badInput(
      'bad-tag',
      `${JSON.stringify(shortened(tag))} is not a valid tag.`,
      'Use 1 to 100 letters, digits and ". _ -", not starting with "." or "-".',
    );
  }
  return { name, tag };
}

export function parseReference(text: string): Reference {
  return isSnapshotId(text.toLowerCase()) ? { id: text.toLowerCase() } : parseRefName(text);
}

/** Whether the text names an image in a registry, and cannot be a snapshot or a path. */
export function isRegistryAddress(text: string): boolean {
  return text.startsWith('docker://');
}

/** What has both a name and an id is shown by its name. */
export function formatReference(reference: Reference): string {
  return 'name' in reference ? `${reference.name}:${reference.tag}` : reference.id;
}
