import { isKind, present } from '../../core/index.js';
import type { ExportOptions, FetchedFrame } from '../../repository/index.js';
import type { NodeCache } from '../reading/node-cache.js';

/** Lets an export take frames from the cache and from peers. It adds none: an export is a copy already. */
export function exportSource({ fetcher }: NodeCache): NonNullable<ExportOptions['frames']> {
  const { local, peers, repository } = fetcher;
  const { packs } = repository;
  return {
    readFrames: async (pack, indexes, use, signal) => {
      const table = await packs.table(pack);
      const wants = indexes.map((index) => {
        const { digest, checksum, presentMask } = present(table.frames[index]);
        return { index, digest, checksum, mask: presentMask };
      });
      const found = wants.flatMap((want): FetchedFrame[] => {
        const stored = local.stored({ kind: 'frame', digest: want.digest, mask: want.mask });
        return stored ? [{ ...want, stored }] : [];
      });
      const missing = (): typeof wants => wants.filter((want) => !found.some(({ index }) => index === want.index));
      if (peers && found.length < wants.length) {
        found.push(...(await peers.frames(pack, missing(), { isUrgent: false, signal: signal ?? fetcher.signal })));
      }
      // The cache may still hold these, and a read that is repeated needs them again.
      const copies = (): FetchedFrame[] => found.map((frame) => ({ ...frame, stored: Buffer.from(frame.stored) }));
      try {
        if (found.length > 0) {
          const rest = missing().map(({ index }) => index);
          if (rest.length === 0) return await use(copies());
          return await packs.readFrames(pack, rest, (fetched) => use([...copies(), ...fetched]), signal);
        }
      } catch (error) {
        if (!isKind(error, 'damaged')) throw error;
        for (const { digest } of found) local.drop({ kind: 'frame', digest });
      }
      return packs.readFrames(pack, indexes, use, signal);
    },
  };
}
