import type { WorkOptions } from '../../core/index.js';
import { CONFIG_KEY } from '../keys.js';
import type { Repository } from '../repository.js';
import { Findings } from './findings.js';
import { type DamagedObject, distinct, findImpact, type Impact } from './impact.js';
import { checkPacks } from './packs.js';
import type { Reading } from './reading.js';
import { checkSnapshots, type Inventory } from './snapshots.js';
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
  inventory: Inventory;
  impact: Impact;
}

export async function examine(repository: Repository, reading: Reading, options: WorkOptions): Promise<Examination> {
  const { signal, onProgress } = options;
  const findings = new Findings();
  await findings.attempt(CONFIG_KEY, () => repository.require(signal));
  onProgress?.({ phase: 'Checking snapshots', done: 0 });
  await checkHandshake(repository, findings, signal);
  const inventory = await checkSnapshots(repository, findings, signal);
  const totals = await checkPacks(repository, inventory.marks, reading, findings, options);
  if (reading !== 0) await checkDerived(repository, inventory.hintKeys, reading, findings, signal);
  const impact = await findImpact(repository, inventory.subjects.values(), findings, signal);
  const { objects } = impact;
  const report = {
    damaged: distinct(objects.flatMap(({ snapshots }) => snapshots)),
    damagedNames: distinct(objects.flatMap(({ names }) => names)),
    objects,
    snapshots: inventory.subjects.size,
    ...totals,
  };
  return { report, findings, inventory, impact };
}

/** Verifies a repository, and changes nothing. Commits and prunes may go on beside it. */
export async function check(repository: Repository, options: CheckOptions = {}): Promise<CheckReport> {
  return (await examine(repository, options.readShare ?? 0, options)).report;
}
