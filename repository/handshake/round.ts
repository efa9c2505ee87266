import {
  bucketHolds,
  bucketRange,
  decodeDocument,
  encodeDocument,
  type RecordName,
  ROUND,
  type Round,
} from '../../formats/index.js';
import { readCell, writeCell } from '../cells.js';
import { condemnedSetKey, ROUND_KEY, recordKey } from '../keys.js';
import { snapshotGone } from '../records.js';
import type { Repository } from '../repository.js';
import { exists, getVerified } from '../verified-read.js';

export interface RoundState {
  /** Undefined when no round is open. */
  round: Round | undefined;
  version: string | undefined;
  /** No release can write or delete that does not know this format of repository. */
  format: number;
}

export async function readRound(repository: Repository, signal?: AbortSignal): Promise<RoundState> {
  const { value, version, format = 1 } = await readCell(repository, ROUND_KEY, signal);
  return { round: value ? decodeDocument(ROUND, value) : undefined, version, format };
}

/** Gives the new state, or undefined when the cell is no longer at `state.version`. */
export async function writeRound(
  repository: Repository,
  state: RoundState,
  signal?: AbortSignal,
): Promise<RoundState | undefined> {
  const value = state.round ? encodeDocument(ROUND, state.round) : null;
  const version = await writeCell(repository, ROUND_KEY, { ...state, value }, signal);
  return version === undefined ? undefined : { ...state, version };
}

/** What prune condemned when a writer or reader looked, after it had put its marker or lease. */
export class RoundView {
  constructor(
    private readonly repository: Repository,
    public state: RoundState,
  ) {}

  static async read(repository: Repository, signal?: AbortSignal): Promise<RoundView> {
    return new RoundView(repository, await readRound(repository, signal));
  }

  /** Ask before reading the object: an answer of false vouches only for what the store holds afterwards. */
  async condemns(key: string, signal?: AbortSignal): Promise<boolean> {
    for (let set = this.state.round?.condemned; set; set = this.state.round?.condemned) {
      const asked = set;
      const decode = (bytes: Buffer): boolean => bucketHolds(asked, key, bytes);
      const range = bucketRange(set, key);
      const isHeld = await getVerified(this.repository.backend, condemnedSetKey(set.id), decode, { range, signal });
      if (isHeld !== undefined) return isHeld;
      // A set is deleted once its round has closed. If the round still names it, assume the worst.
      this.state = await readRound(this.repository, signal);
      if (this.state.round?.condemned.id === set.id) return true;
    }
    return false;
  }
}

/** Waits until prune has spared a record, and throws if the verdict takes it. */
export async function awaitSpared(repository: Repository, name: RecordName, signal?: AbortSignal): Promise<void> {
  const { world, timing } = repository;
  for (let waitedMs = 0; ; waitedMs += timing.pollMs) {
    const view = await RoundView.read(repository, signal);
    if (!(await view.condemns(recordKey(name), signal))) return;
    if (view.state.round?.phase !== 'open') throw snapshotGone(name.id);
    if (waitedMs > 2 * timing.markerExpiryMs) {
      // The collector may be dead. Nothing is deleted before the verdict, so anyone may call the round off.
      await writeRound(repository, { ...view.state, round: undefined }, signal);
    }
    await world.sleep(timing.pollMs, signal);
  }
}

/** Throws if prune has taken a record, or is bound to. A collector that died may not have deleted it yet. */
export async function checkSpared(repository: Repository, name: RecordName, signal?: AbortSignal): Promise<void> {
  await awaitSpared(repository, name, signal);
  if (!(await exists(repository.backend, recordKey(name), signal))) throw snapshotGone(name.id);
}
