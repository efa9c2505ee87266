// Between E2B's template names and the repository's. E2B folds case, and its default tag is `default`.

import type { Reference, RefName } from '../../core/index.js';
import {
  badInput,
  DEFAULT_TAG,
  formatReference,
  isSnapshotId,
  parseReference,
  parseRefName,
} from '../../core/index.js';
import { BUILD_CACHE_PREFIX } from '../../repository/index.js';

const E2B_DEFAULT_TAG = 'default';

function translate(text: string): string {
  const [name = '', tag] = text.split(/:(.*)/s);
  return `${name.toLowerCase()}${tag === undefined ? '' : `:${tag === E2B_DEFAULT_TAG ? DEFAULT_TAG : tag}`}`;
}

/** A build's id may stand in a tag's place, and is then a snapshot's id. */
export function referenceOfTemplate(text: string): Reference {
  const reference = parseReference(translate(text));
  return 'tag' in reference && isSnapshotId(reference.tag) ? { id: reference.tag } : reference;
}

/** A name that a caller may write. One in the step cache would let it choose what others' builds hold. */
export function writableName(text: string): RefName {
  const name = parseRefName(text);
  if (!name.name.startsWith(BUILD_CACHE_PREFIX)) return name;
  throw badInput('reserved-name', `Names under ${BUILD_CACHE_PREFIX} are the builder's.`, 'Choose another.');
}

export function nameOfTemplate(text: string): RefName {
  return writableName(translate(text));
}

export function e2bTag(tag: string): string {
  return tag === DEFAULT_TAG ? E2B_DEFAULT_TAG : tag;
}

export function e2bName({ name, tag }: RefName): string {
  return formatReference({ name, tag: e2bTag(tag) });
}
