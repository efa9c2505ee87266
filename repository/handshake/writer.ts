import { errorCode, isKind } from '../../core/index.js';
import type { RecordName } from '../../formats/index.js';
import { recordKey } from '../keys.js';
import { getRecord, type StoredRecord, snapshotGone } from '../records.js';
import type { Repository } from '../repository.js';
import { Marker, OVERTAKEN } from './marker.js';
import { awaitSpared, RoundView, writeRound } from './round.js';

const MAX_OVERTAKEN_ATTEMPTS = 3;

export interface Handshake {
  marker: Marker;
  round: RoundView;
  /** The records that were asked for. Once they have come, no collector will take them while the marker stands. */
  sources: Promise<StoredRecord[]>;
}

/**
 * The writer's half of the prune handshake. `write` awaits `sources`, stores what it likes, calls `marker.win`, and then
 * `marker.publish`. It runs again from the start if a collector took the writer for dead.
 */
export async function withHandshake<T>(
  repository: Repository,
  sourceNames: readonly RecordName[],
  signal: AbortSignal | undefined,
  write: (handshake: Handshake) => Promise<T>,
): Promise<T> {
  await repository.create(signal);
  for (let overtaken = 0; ; ) {
    let condemned: RecordName | undefined;
    try {
      await using marker = new Marker(repository, signal);
      await marker.put();
      const round = await RoundView.read(repository, signal);
      // A new repository's first writer brings the round's cell up to the config.
      const { format = 1 } = repository;
      if (round.state.format < format)
        round.state = (await writeRound(repository, { ...round.state, format }, signal)) ?? round.state;
      condemned = await firstCondemned(round, sourceNames, signal);
      if (!condemned) {
        const sources = Promise.all(sourceNames.map((name) => readSource(repository, name, signal)));
        sources.catch(() => {});
        return await write({ marker, round, sources }).catch(async (error: unknown) => {
          await sources;
          // What a writer relies on may be pruned once it has been called off, and that is no damage.
          if (isKind(error, 'damaged')) await marker.checkStanding();
          throw error;
        });
      }
    } catch (error) {
      if (errorCode(error) !== OVERTAKEN || ++overtaken === MAX_OVERTAKEN_ATTEMPTS) throw error;
    }
    // The marker is dropped by now, or the collector would be waiting for us as we wait for it.
    if (condemned) await awaitSpared(repository, condemned, signal);
  }
}

/** Fails as a commit would where nothing may be written, before any work is spent on one. */
export function checkWritable(repository: Repository, signal?: AbortSignal): Promise<void> {
  return withHandshake(repository, [], signal, async () => {});
}

async function firstCondemned(
  round: RoundView,
  names: readonly RecordName[],
  signal?: AbortSignal,
): Promise<RecordName | undefined> {
  for (const name of names) if (await round.condemns(recordKey(name), signal)) return name;
  return undefined;
}

async function readSource(repository: Repository, name: RecordName, signal?: AbortSignal): Promise<StoredRecord> {
  const stored = await getRecord(repository, name, signal);
  if (!stored) throw snapshotGone(name.id);
  return stored;
}
