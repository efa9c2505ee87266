import type { RepairOptions } from '../../repository/index.js';
import { describeHotSet } from '../hot-set/heads.js';
import { storeHotSet } from '../hot-set/store.js';
import type { NodeCache } from '../reading/node-cache.js';

/** What a node's cache can do for `repair`. */
export function repairFromCache(cache: NodeCache): Pick<RepairOptions, 'local' | 'rebuildHotSet'> {
  const { local, repository } = cache.fetcher;
  return {
    local: {
      frame: (digest, mask) => cache.storedFrame(digest, mask),
      segment: (digest) => local.stored({ kind: 'segment', digest }),
      table: (digest) => local.stored({ kind: 'table', digest }),
    },
    rebuildHotSet: async (record) => {
      const hotSet = await describeHotSet(repository, record);
      if (hotSet) await storeHotSet(cache, record, hotSet.touches);
    },
  };
}
