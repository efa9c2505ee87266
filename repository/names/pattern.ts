import { badInput, parseRefName, type RefName, shortened } from '../../core/index.js';
import { compileGlob } from '../../formats/index.js';
import type { RefFilter } from './refs.js';

/** The builder keeps the results of Dockerfile steps under these names. */
export const BUILD_CACHE_PREFIX = 'build-cache/';
/** The name whose tags are the blanks: guests that were booted with no disk. */
export const BLANKS = `${BUILD_CACHE_PREFIX}blank`;
const MAX_PATTERN_LENGTH = 300;

export function isCachedStep({ name }: RefName): boolean {
  return name.startsWith(BUILD_CACHE_PREFIX);
}

/** For a name that a user gives. Prune would age out one in the step cache, and others' builds would trust it. */
export function writableName(name: RefName): RefName {
  if (!isCachedStep(name)) return name;
  throw badInput(
    'reserved-name',
    `Names under ${BUILD_CACHE_PREFIX} belong to the step cache.`,
    'Choose another name.',
  );
}

export interface RefPattern {
  /** Narrows a listing to the names that can match. */
  filter: RefFilter;
  matches(ref: RefName): boolean;
}

/** Reads `NAME[:TAG]`, where `*` stands for any text, slashes included, and `?` for one character. No tag means all. */
export function parseRefPattern(text: string): RefPattern {
  const [, name = ''] = /^([a-z0-9._/*?-]+)(?::[\w.*?-]+)?$/.exec(text) ?? [];
  if (name === '' || text.length > MAX_PATTERN_LENGTH) {
    const hint = "Write a lower-case name, name:tag, or a pattern like 'team/*:v?'.";
    throw badInput('bad-name', `${JSON.stringify(shortened(text))} is not a name or a pattern.`, hint);
  }
  const matchesText = compileGlob(text);
  const wildcardAt = name.search(/[*?]/);
  return {
    filter: wildcardAt < 0 ? { name: parseRefName(name).name } : { namePrefix: name.slice(0, wildcardAt) },
    matches: (ref) => matchesText(ref.name) || matchesText(`${ref.name}:${ref.tag}`),
  };
}

/** An undefined value allows any. */
export type LabelQuery = ReadonlyArray<{ key: string; value?: string }>;

/** Each is KEY or KEY=VALUE. */
export function parseLabels(entries: readonly string[]): LabelQuery {
  return entries.map((entry) => {
    const [, key, value] = /^([^=]+)(?:=(.*))?$/s.exec(entry) ?? [];
    if (key) return { key, value };
    throw badInput('bad-label', `${JSON.stringify(shortened(entry))} is not a label.`, 'Write KEY or KEY=VALUE.');
  });
}

export function hasLabels(labels: Record<string, string> = {}, wanted: LabelQuery): boolean {
  return wanted.every(({ key, value }) => Object.hasOwn(labels, key) && (value === undefined || labels[key] === value));
}
