import { CELL, decodeDocument, decodeUnnamedPackTable, versionOf } from '../../formats/index.js';
import type { Request, SimulatedProcess } from './process.js';

/** The cases that break simpler protocols. The seeds of a CI run must reach all of them between them. */
export const HARD_CASES = {
  compactedPack: 'a writer loads a pack whose pages were compacted away',
  newDelta: 'a writer stores a delta while a round is open',
  compactedDelta: 'a pack is compacted and keeps a delta',
  upgradedInRound: 'a repository is upgraded while a round is open',
  fencedWriter: 'a writer that stalled after its outcome is fenced',
  abortedWriter: 'a writer that stalled before its outcome is aborted',
  lateDeletion: 'a stalled collector deletes after its round has closed',
  lateReplacement: 'a stalled collector cannot complete its replacement',
  lateLease: 'a lease lands too late, and its holder is told',
  lapsedLease: 'a lease lapses in an outage',
  onlyHolder: 'a sandbox commits a diff against a snapshot that only it holds',
  movedRef: 'a policy loses the race for a ref that has just moved',
  fullDisk: 'prune frees space on a full disk',
  adoptedAlive: 'a sandbox is adopted from a node that still runs it',
  movedAtRest: 'a sandbox at rest moves to another node',
  rolledBack: 'a sandbox is rolled back, and says so',
  syncedPause: 'the power fails after a pause is synced and before it is committed',
  recoveredCapture: 'a daemon commits a capture that the last one left',
  prunedCommit: 'prune takes a commit before a record pins it, and it is made again',
  fromBlank: 'a disk starts behind a blank',
  fencedPermit: 'a create finds that a collector has cleared its permit',
  movedName: 'a create finds that its name has moved',
  unansweredSeal: "the mount's process dies between a seal and its reply",
  lateRecord: 'a record that names a node lands after its daemon has gone',
};

/** Tells which case a request shows, from what the store answered. */
export function caseOf(
  { role, history, environment: { store } }: SimulatedProcess,
  { verb, key }: Request,
  result: unknown,
) {
  const isCollector = role === 'collector';
  const isPack = key.startsWith('packs/');
  const stored = store.objects.get(key)?.bytes;
  const isRoundOpen = () => {
    const cell = store.objects.get('round.cell')?.bytes;
    return cell && decodeDocument(CELL, cell).value !== null;
  };
  if (isPack && stored && versionOf(stored) === 2) {
    if (verb === 'put' && isRoundOpen()) return HARD_CASES.newDelta;
    if (verb === 'completeStaged' && result) return HARD_CASES.compactedDelta;
  }
  if (
    key === 'round.cell' &&
    verb === 'replaceCell' &&
    result &&
    history.at(-3) === 'get config' &&
    isCollector &&
    isRoundOpen()
  )
    return HARD_CASES.upgradedInRound;
  if (!isCollector && role !== 'reader' && verb === 'get' && isPack && result) {
    const { frames } = decodeUnnamedPackTable(store.objects.get(key)!.bytes);
    // Only compaction leaves a gap among a frame's pages.
    if (frames.some(({ presentMask }) => (presentMask & (presentMask + 1)) !== 0)) return HARD_CASES.compactedPack;
  }
  if (!isCollector && verb === 'get' && key.startsWith('commits/markers/') && !result) {
    if (history.some((step) => step.endsWith('.committed'))) return HARD_CASES.fencedWriter;
  }
  if (
    !isCollector &&
    verb === 'create' &&
    key.startsWith('commits/outcomes/') &&
    !store.objects.has(key.replace('outcomes', 'markers'))
  ) {
    return HARD_CASES.abortedWriter;
  }
  if (isCollector && verb === 'delete' && isPack) {
    if (decodeDocument(CELL, store.objects.get('round.cell')!.bytes).value === null) return HARD_CASES.lateDeletion;
  }
  if (role.startsWith('node') && verb === 'replaceCell' && key.startsWith('sandboxes/') && !result) {
    if (history.filter((step) => step.endsWith(key)).length === 1) return HARD_CASES.fencedPermit;
  }
  if (verb === 'completeStaged' && !result && history.at(-2) !== history.at(-1)) return HARD_CASES.lateReplacement;
  const isFencing = history.slice(-6).some((step) => step.startsWith('get commits/outcomes/'));
  if (isCollector && verb === 'replaceCell' && key.startsWith('refs/') && !result && !isFencing)
    return HARD_CASES.movedRef;
  return undefined;
}
