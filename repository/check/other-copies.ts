import { DIGEST_BYTES, forEachConcurrent, ignoreKinds } from '../../core/index.js';
import { decodeWithBases, FRAME_PAGES, framePages, type PackRef } from '../../formats/index.js';
import { PREFIXES, parseObjectId } from '../keys.js';
import type { Repository } from '../repository.js';

/** Copies of stored things on this node, by digest. Repair verifies whatever it is given. */
export interface LocalCopies {
  frame(digest: string, mask: number): Buffer | undefined;
  segment(digest: string): Buffer | undefined;
  table(packDigest: string): Buffer | undefined;
}

/** Finds pages in another repository by their hash, as hex. Its layout is its own, so every hash list is read. */
export async function findPages(
  backup: Repository,
  wanted: ReadonlySet<string>,
  signal?: AbortSignal,
): Promise<Map<string, Buffer>> {
  const found = new Map<string, Buffer>();
  if (wanted.size === 0) return found;
  await forEachConcurrent(backup.backend.list(PREFIXES.packs, { signal }), 8, async ({ key }) => {
    const id = parseObjectId(key);
    if (id === undefined || found.size === wanted.size) return;
    const pack = await backup.packs.identify(id, signal).catch(ignoreKinds('damaged'));
    if (pack) await takePages(backup, pack, wanted, found, signal).catch(ignoreKinds('damaged'));
  });
  return found;
}

async function takePages(
  backup: Repository,
  pack: PackRef,
  wanted: ReadonlySet<string>,
  found: Map<string, Buffer>,
  signal?: AbortSignal,
): Promise<void> {
  const { hashes } = await backup.packs.freshHashes(pack, signal);
  for (let index = 0; index < pack.frameCount; index++) {
    const slots = new Map<number, string>();
    for (let slot = 0; slot < FRAME_PAGES; slot++) {
      const at = (index * FRAME_PAGES + slot) * DIGEST_BYTES;
      const hash = hashes.toString('hex', at, at + DIGEST_BYTES);
      if (wanted.has(hash) && !found.has(hash)) slots.set(slot, hash);
    }
    if (slots.size === 0) continue;
    await backup.packs.readFrames(
      pack,
      [index],
      (fetched) => {
        for (const frame of fetched.map((each) => decodeWithBases(each))) {
          for (const [slot, hash] of slots) found.set(hash, framePages(frame, slot));
        }
      },
      signal,
    );
  }
}
