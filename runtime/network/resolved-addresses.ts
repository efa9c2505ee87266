export const MAX_RESOLVED = 4096;

interface Resolution {
  /** The entry of `allowOut` that allowed the name. */
  domain: string;
  name: string;
  address: string;
}

/** Where allowed domains have led, oldest first. An address is open while any name in here led to it. */
export type Resolved = readonly Resolution[];

function busiestDomain(resolved: Resolved): string | undefined {
  const counts = new Map<string, number>();
  for (const { domain } of resolved) counts.set(domain, (counts.get(domain) ?? 0) + 1);
  return [...counts].sort(([, a], [, b]) => b - a)[0]?.[0];
}

/**
 * A service such as S3 answers with other addresses every time, so old ones must make room. Those are the
 * busiest domain's, since closing an address also cuts the connections to it.
 */
export function withAnswer(resolved: Resolved, domain: string, name: string, addresses: readonly string[]): Resolved {
  const answered = new Set(addresses);
  const all = [
    ...resolved.filter((old) => old.name !== name || !answered.has(old.address)),
    ...[...answered].map((address) => ({ domain, name, address })),
  ];
  if (all.length <= MAX_RESOLVED) return all;
  const busiest = busiestDomain(all);
  const dropped = new Set(all.filter((each) => each.domain === busiest).slice(0, all.length - MAX_RESOLVED));
  return all.filter((each) => !dropped.has(each));
}

export function addressesOnlyIn(resolved: Resolved, other: Resolved): string[] {
  const addresses = new Set(resolved.map(({ address }) => address));
  for (const { address } of other) addresses.delete(address);
  return [...addresses];
}
