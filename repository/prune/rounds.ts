// The collector's half of the handshake. Each phase is entered by a conditional write, and anyone may do the next.
import { collect, isKind, newNonce } from '../../core/index.js';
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
import type { Memo } from '../spill/memo.js';
import { Scan, type ScanOptions } from '../spill/scan.js';
import { getDocument, missingObject } from '../verified-read.js';
import type { Budget } from './budget.js';
import { carryOut, type Tally } from './carry-out.js';
import { awaitCommits } from './commits.js';
import { markAgain } from './second-marking.js';

const MAX_OVERTAKEN_ATTEMPTS = 5;

interface RoundOptions extends ScanOptions {
  /** Saves the second marking from reading again what the first has read. */
  memo?: Memo;
  budget?: Budget;
}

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

/** Drives whatever round is open to its close, and gives the state of the cell then. One that is called off has no verdict. */
export async function finishRound(
  repository: Repository,
  tally: Tally,
  work: RoundOptions,
): Promise<{ state: RoundState; sawVerdict: boolean }> {
  for (let sawVerdict = false; ; ) {
    const state = await readRound(repository, work.signal);
    if (!state.round) return { state, sawVerdict };
    sawVerdict ||= state.round.phase !== 'open';
    try {
      await advance(repository, state.round, state, tally, work);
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

/** For a scan that writes nothing, and so can only start again if a collector gets ahead of it. */
export async function untilNotOvertaken<T>(
  repository: Repository,
  scan: () => Promise<T>,
  signal?: AbortSignal,
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    const state = await readRound(repository, signal);
    try {
      return await scan();
    } catch (error) {
      if (attempt === MAX_OVERTAKEN_ATTEMPTS || !(await wasOvertaken(repository, state, error, signal))) throw error;
    }
  }
}

async function advance(
  repository: Repository,
  round: Round,
  state: RoundState,
  tally: Tally,
  work: RoundOptions,
): Promise<void> {
  const { backend } = repository;
  const { signal } = work;
  const setId = round.condemned.id;
  const condemned = await getDocument(backend, condemnedListKey(setId), CONDEMNED_LIST, signal);
  if (!condemned) throw missingObject(backend, condemnedListKey(setId));

  if (round.phase === 'open') {
    await publishRound(repository, 'verdict', await reconsider(repository, condemned, work), state, signal);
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
  work: RoundOptions,
): Promise<CondemnedList> {
  work.onProgress?.({ phase: 'Waiting for commits that are under way', done: 0 });
  await awaitCommits(repository, work.signal);
  // A new scan, since only what is listed from now on counts.
  using scan = new Scan(repository, work, work.memo);
  return await markAgain(scan, condemned);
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
