// Every stored byte has one owner, so that the owners add up to the repository.
import { isWorkingSet } from '../../formats/index.js';
import type { ListedObject } from '../backends/backend.js';
import { tombstoneBytes } from '../cells.js';
import { CONFIG_KEY, PREFIXES, parseRefKey, parseSnapshotKey, RESERVE_KEY, ROUND_KEY } from '../keys.js';
import { CLAIMS, type Claim, hasAny } from '../prune/claims.js';
import { flagsOfRef } from '../prune/roots.js';

export const OWNERS = [
  'names',
  'blanks',
  'buildCache',
  'sandboxes',
  'leases',
  'commits',
  'workingSets',
  'sketches',
  'index',
  'bookkeeping',
  'unused',
  'foreign',
] as const;

export type Owner = (typeof OWNERS)[number];

/** What several want belongs to the first of them. So a row holds what no row above it needs. */
const CLAIMANTS: ReadonlyArray<[Owner, number]> = [
  ['names', CLAIMS.name],
  ['blanks', CLAIMS.blank],
  ['buildCache', CLAIMS.buildCache],
  ['sandboxes', CLAIMS.sandbox],
  ['leases', CLAIMS.lease],
  ['commits', CLAIMS.commit],
];

const BY_PREFIX: ReadonlyArray<[Owner, string[]]> = [
  ['sandboxes', [PREFIXES.sandboxes]],
  ['leases', [PREFIXES.leases]],
  ['commits', [PREFIXES.markers, PREFIXES.heartbeats, PREFIXES.outcomes]],
  ['sketches', [PREFIXES.sketches]],
  ['index', [PREFIXES.index]],
  ['bookkeeping', [PREFIXES.rounds, PREFIXES.peers, PREFIXES.members, PREFIXES.nodes, '.oss/']],
];

export function ownerOfClaim(claim: Claim): Owner {
  return CLAIMANTS.find(([, flag]) => hasAny(claim, flag))?.[0] ?? 'unused';
}

/** Of a record, or of what lies beside one. */
export function ownerOfSnapshotObject(key: string, claim: Claim): Owner {
  const name = parseSnapshotKey(key);
  if (name && isWorkingSet(name)) return hasAny(claim, CLAIMS.root) ? 'workingSets' : 'unused';
  const owner = ownerOfClaim(claim);
  return name?.kind === 'sketch' && owner !== 'unused' ? 'sketches' : owner;
}

/** Of an object that no snapshot is made of. */
export function ownerOfKey({ key, size }: Pick<ListedObject, 'key' | 'size'>): Owner {
  if ([CONFIG_KEY, RESERVE_KEY, ROUND_KEY].includes(key)) return 'bookkeeping';
  if (key.endsWith('.cell') && size === tombstoneBytes(key)) return 'bookkeeping';
  const name = parseRefKey(key);
  if (name) return ownerOfClaim({ flags: flagsOfRef(name) });
  return BY_PREFIX.find(([, prefixes]) => prefixes.some((prefix) => key.startsWith(prefix)))?.[0] ?? 'foreign';
}
