import { present } from '../core/index.js';
import { CONFIG, encodeDocument } from '../formats/index.js';
import { readRound, writeRound } from './handshake/round.js';
import { CONFIG_KEY } from './keys.js';
import { emptyTally } from './prune/carry-out.js';
import { outlastCommits } from './prune/commits.js';
import { finishRound } from './prune/rounds.js';
import type { Repository } from './repository.js';
import type { ScanOptions } from './spill/scan.js';

export interface Upgraded {
  from: number;
  to: number;
}

/** Undefined unless there is something to upgrade. */
export function adviseUpgrade(format: number | null | undefined): { detail: string; hint: string } | undefined {
  if (!format || format >= CONFIG.version) return undefined;
  return {
    detail: `The repository has format ${format}, in which similar images take more room.`,
    hint: 'Once nothing runs release 0.1.0 on it, run snapyard upgrade.',
  };
}

/** Moves a repository to the newest format. It rewrites no data, and may be killed and run again at any time. */
export async function upgrade(repository: Repository, work: ScanOptions = {}): Promise<Upgraded> {
  const { signal, onProgress } = work;
  await repository.require(signal);
  const [{ id, format: from }, to] = [present(await repository.readConfig(signal)), CONFIG.version];
  // Every writer and collector reads the round before it acts, so from here on no older one can begin.
  for (let state = await readRound(repository, signal); state.format < to; state = await readRound(repository, signal))
    await writeRound(repository, { ...state, format: to }, signal);
  if (from === to) return { from, to };

  // An older collector that is stalled in a verdict then finds nothing left to delete.
  await finishRound(repository, emptyTally(), work);
  onProgress?.({ phase: 'Waiting for commits that are under way', done: 0 });
  await outlastCommits(repository, signal);
  // A repair of the round's cell may have undone that.
  if ((await readRound(repository, signal)).format < to) return upgrade(repository, work);
  await repository.backend.put(CONFIG_KEY, encodeDocument(CONFIG, { id }), { signal });
  repository.format = to;
  return { from, to };
}
