import { isKind, parseReference, type Reference } from '../../core/index.js';
import type { Platform } from '../../formats/index.js';
import { readRef } from '../../repository/index.js';
import type { OuterBase } from '../bases/bases.js';
import type { BuildContext } from '../context/build-context.js';
import { findLocalImage, looksLikePath } from '../sources/open-source.js';

function asReference(text: string): Reference | undefined {
  try {
    return parseReference(text);
  } catch (error) {
    if (isKind(error, 'bad-input')) return undefined;
    throw error;
  }
}

/** What a name means when it is no stage. A bare name is never a path, or `FROM python` could mean a folder of sources. */
export async function findBase(
  text: string,
  { contextDir, platform }: { contextDir: string; platform: Platform | undefined },
  { repository, work }: BuildContext,
): Promise<OuterBase> {
  if (text === 'scratch') return { kind: 'scratch', platform };
  if (looksLikePath(text)) return { kind: 'image', image: findLocalImage(text, contextDir) ?? text, platform };
  const reference = asReference(text);
  if (reference && ('id' in reference || (await readRef(repository, reference, work.signal)))) {
    return { kind: 'template', reference };
  }
  return { kind: 'image', image: text, platform };
}
