// What format-2.tar.gz holds. It is never made again, so this may only be added to.
import { packagePath } from '../../core/index.js';
import { withInsertion } from '../support/near-duplicates.js';
import { seededBytes } from '../support/scratch.js';

export const FORMAT_2_ARCHIVE = packagePath('test/release/format-2.tar.gz');

/** The files of an image's only layer. `first` has lost its name, `second` is named, and `third` is never stored. */
export function filesOf(version: 'first' | 'second' | 'third') {
  const content = (at: number) => withInsertion(seededBytes(at + 1, 24_000), version === 'first' ? '' : version);
  return ['a', 'b', 'c', 'd'].map((name, at) => [`app/${name}`, content(at)] as const);
}
