import { createHash } from 'node:crypto';
import type { Entry } from '../../formats/index.js';

/** One digest for all that the entries hold. Times are left out on request, as a fresh checkout changes them all. */
export async function digestEntries(entries: AsyncIterable<Entry>, { withTimes = true } = {}): Promise<string> {
  const hash = createHash('sha256');
  for await (const entry of entries) {
    const { mode, uid, gid, mtimeSeconds, mtimeNanoseconds, xattrs } = entry.attributes;
    const attributes = [mode, uid, gid, [...(xattrs ?? [])], withTimes && [mtimeSeconds, mtimeNanoseconds]];
    hash.update(JSON.stringify({ ...entry, attributes }));
    if (entry.type === 'file') for await (const chunk of entry.content()) hash.update(chunk);
  }
  return `sha256:${hash.digest('hex')}`;
}
