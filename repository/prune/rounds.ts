// The collector's half of the handshake. Each phase is entered by a conditional write, and anyone may do the next.
import { collect, isKind, newNonce, type WorkOptions } from '../../core/index.js';
import {
  CONDEMNED_LIST,
  type CondemnedList,
  encodeCondemnedSet,
  encodeDocument,
  type Round,
} from '../../formats/index.js';
import { type RoundState, readRound, writeRound } from '../handshake/round.js';
import { condemnedListKey, condemnedSetKey, PREFIXES, packKey } from '../keys.js';
import type { Repository } from '../repository.js';
import { getDocument, missingObject } from '../verified-read.js';
import { carryOut, type Tally } from './carry-out.js';
import { awaitCommits } from './commits.js';
import { Marks } from './marks.js';
import { compactionOf, isDead } from './plan.js';
import { markRoots, markUncondemned } from './roots.js';

/** Stores a condemned list, and makes it the round's if the cell is still as in `state`. */
export async function publishRound(
  repository: Repository,
  phase: Round['phase'],
  condemned: CondemnedList,
  state: RoundState,
  signal?: AbortSignal,
): Promise<{ setId: string; isPublished: boolean }> {
  const { backend, world } = repository;
  const keys = [
    ...condemned.deletions.map(({ key }) => key),
    ...condemned.compactions.map(({ pack }) => packKey(pack.id)),
  ];
  const { set, bytes } = encodeCondemnedSet(newNonce(world), keys);
  await backend.put(condemnedSetKey(set.id), bytes, { signal });
  await backend.put(condemnedListKey(set.id), encodeDocument(CONDEMNED_LIST, condemned), { signal });
  const written = await writeRound(repository, { ...state, round: { phase, condemned: set } }, signal);
  return { setId: set.id, isPublished: written !== undefined };
}

/**
 * Drives whatever round is open to its close, and gives the state of the cell then. `known` holds the
 * marks from which this collector condemned a set, which save it from reading those records again.
 */
export async function finishRound(
  repository: Repository,
  tally: Tally,
  work: WorkOptions,
  known?: { setId: string; marks: Marks },
): Promise<RoundState> {
  for (;;) {
    const state = await readRound(repository, work.signal);
    if (!state.round) return state;
    try {
      await advance(
        repository,
        state.round,
        state,
        tally,
        work,
        known?.setId === state.round.condemned.id ? known.marks : undefined,
      );
    } catch (error) {
      if (await wasOvertaken(repository, state, error, work.signal)) continue;
      // A round that damage keeps open would be in the way of its repair. Nothing is deleted before the verdict.
      if (isKind(error, 'damaged') && state.round.phase === 'open') await clearRound(repository, state, work.signal);
      throw error;
    }
  }
}

/** Objects vanish under a collector when another is ahead of it, and that is no damage. */
export async function wasOvertaken(
  repository: Repository,
  { version }: Pick<RoundState, 'version'>,
  error: unknown,
  signal?: AbortSignal,
): Promise<boolean> {
  return isKind(error, 'damaged') && (await readRound(repository, signal)).version !== version;
}

async function advance(
  repository: Repository,
  round: Round,
  state: RoundState,
  tally: Tally,
  work: WorkOptions,
  marks = new Marks(repository, work.signal),
): Promise<void> {
  const { backend } = repository;
  const { signal } = work;
  const setId = round.condemned.id;
  const condemned = await getDocument(backend, condemnedListKey(setId), CONDEMNED_LIST, signal);
  if (!condemned) throw missingObject(backend, condemnedListKey(setId));

  if (round.phase === 'open') {
    await publishRound(repository, 'verdict', await reconsider(repository, condemned, marks, work), state, signal);
  } else if (round.phase === 'verdict') {
    await carryOut(repository, condemned, setId, tally, work);
    await writeRound(repository, { ...state, round: { ...round, phase: 'closing' } }, signal);
  } else {
    await close(repository, condemned, state, signal);
  }
}

/** Takes out of the list all that has a root once the commits that could not know of it have ended. */
async function reconsider(
  repository: Repository,
  condemned: CondemnedList,
  marks: Marks,
  { signal, onProgress }: WorkOptions,
): Promise<CondemnedList> {
  onProgress?.({ phase: 'Waiting for commits that are under way', done: 0 });
  await awaitCommits(repository, signal);
  onProgress?.({ phase: 'Marking again', done: 0 });
  await markRoots(repository, marks, { signal });
  await markUncondemned(repository, marks, new Set(condemned.deletions.map(({ key }) => key)), signal);
  await marks.addBases();
  return {
    deletions: condemned.deletions.filter(({ key }) => isDead(key, marks)),
    compactions: condemned.compactions.flatMap(({ pack }) => {
      const live = marks.packs.get(pack.id);
      return live ? [compactionOf(live)] : [];
    }),
  };
}

async function close(
  repository: Repository,
  condemned: CondemnedList,
  state: RoundState,
  signal?: AbortSignal,
): Promise<void> {
  const { backend } = repository;
  const replaceable = new Set(condemned.compactions.map(({ pack }) => packKey(pack.id)));
  for (const staged of replaceable.size > 0 ? await collect(backend.listStaged({ signal })) : []) {
    if (replaceable.has(staged.key)) await backend.abortStaged(staged, { signal });
  }
  await clearRound(repository, state, signal);
}

/** Leaves no round open and deletes all sets. Those listed before the write can never become a round's after it. */
export async function clearRound(repository: Repository, state: RoundState, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  const sets = await collect(backend.list(PREFIXES.rounds, { signal }));
  if (!(await writeRound(repository, { ...state, round: undefined }, signal))) return;
  await backend.delete(
    sets.map(({ key }) => key),
    { signal },
  );
}
