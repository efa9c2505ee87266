/** Why an object is wanted. A claim passes from a record to its maps, and on to their pages and the bases of those. */
export interface Claim {
  /** Of `CLAIMS`. */
  flags: number;
  /** The row of `du` that it counts for, if that is only one. */
  row?: string | undefined;
  /** With `grace`: when the newest of the things that are too young was written. */
  youngMs?: number | undefined;
}

export const CLAIMS = {
  /** Prune keeps it. */
  root: 1,
  /** Prune keeps it until the grace period is over. */
  grace: 2,
  /** Its commit has won, so whatever it lacks is damage. */
  whole: 4,
  severalRows: 8,
  name: 16,
  blank: 32,
  buildCache: 64,
  sandbox: 128,
  lease: 256,
  commit: 512,
} as const;

export const NO_CLAIM: Claim = { flags: 0 };

export function hasAny(claim: Claim | undefined, flags: number): boolean {
  return ((claim?.flags ?? 0) & flags) !== 0;
}

export function isKept(claim: Claim | undefined): boolean {
  return hasAny(claim, CLAIMS.root | CLAIMS.grace);
}

export function graceClaim(youngMs: number): Claim {
  return { flags: CLAIMS.grace, youngMs };
}

export function mergeClaims(a: Claim, b: Claim): Claim {
  const hasTwoRows = a.row !== undefined && b.row !== undefined && a.row !== b.row;
  const flags = a.flags | b.flags | (hasTwoRows ? CLAIMS.severalRows : 0);
  return {
    flags,
    row: flags & CLAIMS.severalRows ? undefined : (a.row ?? b.row),
    youngMs: flags & CLAIMS.grace ? Math.max(a.youngMs ?? 0, b.youngMs ?? 0) : undefined,
  };
}

/** Of two things that differ only in their claims. */
export function mergeClaimed<T extends { claim: Claim }>(a: T, b: T): T {
  return { ...a, claim: mergeClaims(a.claim, b.claim) };
}
