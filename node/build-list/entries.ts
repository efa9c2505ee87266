import { badInput, formatReference, isKind, parseRefName, type SnapyardError } from '../../core/index.js';
import { writableName } from '../../repository/index.js';

export const MAX_LIST_JOBS = 64;

/** One image of a list, as it was written. */
export interface ListEntry {
  source: string;
  /** `NAME[:TAG]`. */
  name: string;
  /** How errors point at it, such as `line 7`. */
  place: string;
}

/** It is gone through more than once, so that a long list is never held as entries. */
export type ImageList = Iterable<ListEntry>;

export function listOfImages(images: ReadonlyArray<Pick<ListEntry, 'source' | 'name'>>): ImageList {
  return images.map(({ source, name }, index) => ({ source, name, place: `image ${index + 1}` }));
}

export function atEntry(place: string, { code, message, hint }: SnapyardError): SnapyardError {
  return badInput(code, `In ${place} of the list: ${message}`, hint);
}

/** Refuses the first entry that is malformed, or that repeats a name. Gives the number of entries. */
export function checkList(list: ImageList, checkSource: (source: string) => void): number {
  const { hash } = process.getBuiltinModule('node:crypto');
  // A set of a million names would take ten times the memory of these numbers.
  const hashes: number[] = [];
  const hashOf = (name: string): number => Number.parseInt(hash('sha256', name).slice(0, 13), 16);
  for (const { source, name, place } of list) {
    try {
      checkSource(source);
      hashes.push(hashOf(formatReference(writableName(parseRefName(name)))));
    } catch (error) {
      throw isKind(error, 'bad-input') ? atEntry(place, error) : error;
    }
  }
  const sorted = Float64Array.from(hashes).sort();
  for (let at = 1; at < sorted.length; at++) {
    if (sorted[at] === sorted[at - 1]) refuseRepeat(list, (index) => hashes[index] === sorted[at]);
  }
  return hashes.length;
}

function refuseRepeat(list: ImageList, isSuspect: (index: number) => boolean): void {
  const places = new Map<string, string>();
  let index = 0;
  for (const entry of list) {
    if (!isSuspect(index++)) continue;
    const name = formatReference(parseRefName(entry.name));
    const first = places.get(name);
    const hint = 'Give each image a name or a tag of its own.';
    if (first) throw atEntry(entry.place, badInput('name-repeated', `${name} is also the name in ${first}.`, hint));
    places.set(name, entry.place);
  }
}
