// Between E2B's template names and the repository's. E2B folds case, and its default tag is `default`.

import type { Reference, RefName, SnapyardError } from '../../core/index.js';
import {
  DEFAULT_TAG,
  formatReference,
  isSnapshotId,
  notFound,
  parseReference,
  parseRefName,
} from '../../core/index.js';
import { writableName } from '../../repository/index.js';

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

export function parseWritableName(text: string): RefName {
  return writableName(parseRefName(text));
}

export function nameOfTemplate(text: string): RefName {
  return parseWritableName(translate(text));
}

export function e2bTag(tag: string): string {
  return tag === DEFAULT_TAG ? E2B_DEFAULT_TAG : tag;
}

export function e2bName({ name, tag }: RefName): string {
  return formatReference({ name, tag: e2bTag(tag) });
}

export function templateNotFound(name: string): SnapyardError {
  return notFound('name-not-found', `There is no template ${JSON.stringify(name)}.`, 'Run snapyard ls to see them.');
}
