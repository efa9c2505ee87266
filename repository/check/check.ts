import { CONFIG_KEY } from '../keys.js';
import type { Repository } from '../repository.js';
import { Scan, type ScanOptions } from '../spill/scan.js';
import { Findings } from './findings.js';
import { type DamagedObject, distinct, findImpact, type Impact } from './impact.js';
import { checkPacks } from './packs.js';
import type { Reading } from './reading.js';
import { checkSnapshots, type Inventory } from './snapshots.js';
import { checkDerived, checkHandshake } from './upkeep-objects.js';

export interface CheckOptions extends ScanOptions {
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

/** Its inventory lies in local files until it is disposed of. */
export interface Examination extends Disposable {
  report: CheckReport;
  findings: Findings;
  inventory: Inventory;
  impact: Impact;
}

/** It takes nothing from earlier runs, since it is there to find what has changed in the store unasked. */
export async function examine(repository: Repository, reading: Reading, options: ScanOptions): Promise<Examination> {
  const scan = new Scan(repository, options);
  const dispose = (): void => scan[Symbol.dispose]();
  try {
    return { ...(await examineWith(scan, reading)), [Symbol.dispose]: dispose };
  } catch (error) {
    dispose();
    throw error;
  }
}

async function examineWith(scan: Scan, reading: Reading): Promise<Omit<Examination, typeof Symbol.dispose>> {
  const { repository, signal } = scan;
  const findings = new Findings();
  await findings.attempt(CONFIG_KEY, () => repository.require(signal));
  await checkHandshake(repository, findings, signal);
  const inventory = await checkSnapshots(scan, findings);
  const totals = await checkPacks(inventory.marks, reading, findings);
  if (reading !== 0) await checkDerived(scan, reading, findings);
  const impact = await findImpact(scan, inventory.subjects(), findings);
  const { objects } = impact;
  const report = {
    damaged: distinct(objects.flatMap(({ snapshots }) => snapshots)),
    damagedNames: distinct(objects.flatMap(({ names }) => names)),
    objects,
    snapshots: inventory.subjectCount,
    ...totals,
  };
  return { report, findings, inventory, impact };
}

/** Verifies a repository, and changes nothing. Commits and prunes may go on beside it. */
export async function check(repository: Repository, options: CheckOptions = {}): Promise<CheckReport> {
  using examination = await examine(repository, options.readShare ?? 0, options);
  return examination.report;
}
