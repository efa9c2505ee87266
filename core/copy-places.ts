// Where a copy of a file or a tree lands. Names are bytes, held as one character each.
import { badInput, type SnapyardError } from './errors.js';

export function joinName(directory: Buffer, name: string): Buffer {
  return Buffer.concat([directory, Buffer.from(`/${name}`, 'latin1')]);
}

/** The name that a source takes inside a directory. Undefined for `dir/.` and the like, which mean what it holds. */
export function nameOfSource(path: string): string | undefined {
  const last = path.replace(/\/+$/, '').split('/').at(-1) ?? '';
  return ['', '.', '..'].includes(last) || /^~\/*$/.test(path) ? undefined : Buffer.from(last).toString('latin1');
}

export function cannotCopy(message: string): SnapyardError {
  return badInput('bad-destination', message, 'Choose another destination.');
}

/** Where the root of a copy goes, by the rules of `docker cp`. */
export function pathOfRoot(
  root: { type: string },
  sourceName: string | undefined,
  destination: { path: string; holds: 'directory' | 'other' | 'nothing'; endsInSlash: boolean },
): Buffer {
  const path = Buffer.from(destination.path);
  if (destination.holds === 'directory') {
    if (sourceName !== undefined) return joinName(path, sourceName);
    // The dot makes a destination that is a link to a directory count as that directory.
    if (root.type === 'directory') return joinName(path, '.');
    throw cannotCopy('The source is not a directory.');
  }
  if (root.type === 'directory' ? destination.holds === 'other' : destination.endsInSlash) {
    throw cannotCopy(`${destination.path} is not a directory.`);
  }
  return path;
}
