import type { WorkOptions } from '../../core/index.js';
import { CONFIG_KEY } from '../keys.js';
import type { Repository } from '../repository.js';
import { assignBlame, type Blame, type DamagedObject, distinct } from './blame.js';
import { Findings } from './findings.js';
import { checkPacks } from './packs.js';
import { isChosen, type Reading } from './reading.js';
import { type Census, checkSnapshots } from './snapshots.js';
import { checkDerived, checkHandshake } from './upkeep-objects.js';

export interface CheckOptions extends WorkOptions {
  /** The share of packs, from 0 to 1, whose every byte is verified. */
  readShare?: number;
}

export interface CheckReport {
  /** The ids of the snapshots that damage affects. */
  damaged: string[];
  damagedNames: string[];
  objects: DamagedObject[];
  snapshots: number;
  packs: number;
  readBytes: number;
}

export interface Examination {
  report: CheckReport;
  findings: Findings;
  census: Census;
  blame: Blame;
}

export async function examine(repository: Repository, reading: Reading, options: WorkOptions): Promise<Examination> {
  const { signal, onProgress } = options;
  const findings = new Findings();
  await findings.attempt(CONFIG_KEY, () => repository.require(signal));
  onProgress?.({ phase: 'Checking snapshots', done: 0 });
  await checkHandshake(repository, findings, signal);
  const census = await checkSnapshots(repository, findings, signal);
  const totals = await checkPacks(repository, census.marks, reading, findings, options);
  if (reading !== 0) {
    await checkDerived(
      repository,
      census.hotSetKeys,
      (key) => isChosen(reading, key, repository.world),
      findings,
      signal,
    );
  }
  const blame = await assignBlame(repository, census.subjects.values(), findings, signal);
  const { objects } = blame;
  const report = {
    damaged: distinct(objects.flatMap(({ snapshots }) => snapshots)),
    damagedNames: distinct(objects.flatMap(({ names }) => names)),
    objects,
    snapshots: census.subjects.size,
    ...totals,
  };
  return { report, findings, census, blame };
}

/** Verifies a repository, and changes nothing. Commits and prunes may go on beside it. */
export async function check(repository: Repository, options: CheckOptions = {}): Promise<CheckReport> {
  return (await examine(repository, options.readShare ?? 0, options)).report;
}
