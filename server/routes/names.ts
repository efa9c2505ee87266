// Between E2B's template names and the repository's. E2B folds case, and its default tag is `default`.

import { MAX_IMAGE_CHARACTERS } from '../../client/index.js';
import type { Reference, RefName, Settings, SnapyardError } from '../../core/index.js';
import {
  badInput,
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

/** The SDKs always send a template, so an image that comes in the metadata takes its place. */
export function imageOfCreate(
  { image, metadata = {} }: { image?: string | undefined; metadata?: Record<string, string> | undefined },
  { imageMetadataKey: key }: Pick<Settings, 'imageMetadataKey'>,
): string | undefined {
  const named = image || (key !== undefined && Object.hasOwn(metadata, key) && metadata[key]) || undefined;
  if ((named?.length ?? 0) <= MAX_IMAGE_CHARACTERS) return named;
  const message = `The image's name in the metadata is over ${MAX_IMAGE_CHARACTERS} characters.`;
  throw badInput('bad-image-name', message, 'Write one like python:3.12.');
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
