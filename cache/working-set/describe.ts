import { isoTime } from '../../core/index.js';
import { countTouchedPages, type SnapshotRecord, templateIdOf, workingSetsOf } from '../../formats/index.js';
import type { Repository } from '../../repository/index.js';
import { fetchSoundHead, storedBytesOf } from '../hot-set/heads.js';

export interface WorkingSetDescription {
  /** The template, or the prefix of layers, that it was learnt for. */
  id: string;
  kind: 'template' | 'layers';
  pages: number;
  storedBytes: number;
  learntAt: string;
  /** Of the sandbox that it was last learnt from. The share is null if that was the first. */
  usedShare: number | null;
  waitedMs: number;
}

export async function describeWorkingSets(
  repository: Repository,
  record: SnapshotRecord,
  signal?: AbortSignal,
): Promise<WorkingSetDescription[]> {
  const described = workingSetsOf(record).map(async (name): Promise<WorkingSetDescription[]> => {
    const head = await fetchSoundHead(repository, name, signal);
    if (!head?.learnt) return [];
    const { writtenMs, usedShare = null, waitedMs } = head.learnt;
    const kind = name.id === templateIdOf(record) ? 'template' : 'layers';
    const size = { pages: countTouchedPages(head.touches), storedBytes: storedBytesOf(head) };
    return [{ id: name.id, kind, ...size, learntAt: isoTime(writtenMs), usedShare, waitedMs }];
  });
  return (await Promise.all(described)).flat();
}
