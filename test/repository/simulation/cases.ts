import { CELL, decodeDocument, decodeUnnamedPackTable } from '../../../formats/index.js';
import type { Request, SimulatedProcess } from './process.js';

/** The cases that break simpler protocols. The seeds of a CI run must reach all of them between them. */
export const HARD_CASES = [
  'a writer loads a pack whose pages were compacted away',
  'a writer that stalled after its outcome is fenced',
  'a writer that stalled before its outcome is aborted',
  'a stalled collector deletes after its round has closed',
  'a stalled collector cannot complete its replacement',
  'a lease lands too late, and its holder is told',
  'a lease lapses in an outage',
  'a sandbox commits a diff against a snapshot that only it holds',
  'a policy loses the race for a ref that has just moved',
  'prune frees space on a full disk',
];

/** Tells which case a request shows, from what the store answered. */
export function caseOf(
  { role, history, environment: { store } }: SimulatedProcess,
  { verb, key }: Request,
  result: unknown,
) {
  const isCollector = role === 'collector';
  const isPack = key.startsWith('packs/');
  if (!isCollector && role !== 'reader' && verb === 'get' && isPack && result) {
    const { frames } = decodeUnnamedPackTable(store.objects.get(key)!.bytes);
    // Only compaction leaves a gap among a frame's pages.
    if (frames.some(({ presentMask }) => (presentMask & (presentMask + 1)) !== 0)) return HARD_CASES[0];
  }
  if (!isCollector && verb === 'get' && key.startsWith('commits/markers/') && !result) {
    if (history.some((step) => step.endsWith('.committed'))) return HARD_CASES[1];
  }
  if (
    !isCollector &&
    verb === 'create' &&
    key.startsWith('commits/outcomes/') &&
    !store.objects.has(key.replace('outcomes', 'markers'))
  ) {
    return HARD_CASES[2];
  }
  if (isCollector && verb === 'delete' && isPack) {
    if (decodeDocument(CELL, store.objects.get('round.cell')!.bytes).value === null) return HARD_CASES[3];
  }
  if (verb === 'completeStaged' && !result && history.at(-2) !== history.at(-1)) return HARD_CASES[4];
  const isFencing = history.slice(-6).some((step) => step.startsWith('get commits/outcomes/'));
  if (isCollector && verb === 'replaceCell' && key.startsWith('refs/') && !result && !isFencing) return HARD_CASES[8];
  return undefined;
}
