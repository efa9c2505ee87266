import { isIPv6 } from 'node:net';
import { badInput, shortened } from '../../core/index.js';
import { type AddressRange, parseRange } from './addresses.js';
import type { EgressRules } from './guest-network.js';

const MAX_ENTRIES = 1024;
const DOMAIN = /^(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9-]{0,62}$/;

/** Rules that have been checked, and so are safe to put in a firewall script. */
export interface EgressPolicy {
  allowed: AddressRange[];
  allowedDomains: string[];
  denied: AddressRange[];
  deniesAll: boolean;
}

/** Guests have no IPv6, so such an entry is valid and changes nothing. */
export function isIpv6Range(entry: string): boolean {
  return isIPv6(entry.replace(/\/\d{1,3}$/, ''));
}

export function parseEgressRules({ internet = true, allowOut = [], denyOut = [] }: EgressRules): EgressPolicy {
  if (allowOut.length + denyOut.length > MAX_ENTRIES) {
    const message = `allowOut and denyOut have more than ${MAX_ENTRIES} entries.`;
    throw badInput('bad-network-rule', message, 'Join addresses into ranges.');
  }
  const refuse = (list: string, entry: string, forms: string): never => {
    throw badInput('bad-network-rule', `${JSON.stringify(shortened(entry))} cannot be in ${list}.`, `Give ${forms}.`);
  };
  const policy: EgressPolicy = { allowed: [], allowedDomains: [], denied: [], deniesAll: false };
  for (const entry of allowOut.filter((text) => !isIpv6Range(text))) {
    const range = parseRange(entry);
    const domain = entry.toLowerCase().replace(/\.$/, '');
    if (range) policy.allowed.push(range);
    else if (domain.length <= 253 && DOMAIN.test(domain)) policy.allowedDomains.push(domain);
    else refuse('allowOut', entry, 'an IP address, a CIDR range, or a domain such as example.com or *.example.com');
  }
  for (const entry of [...denyOut, ...(internet ? [] : ['0.0.0.0/0'])].filter((text) => !isIpv6Range(text))) {
    policy.denied.push(parseRange(entry) ?? refuse('denyOut', entry, 'an IP address or a CIDR range'));
  }
  const coversAll = ({ prefixBits }: AddressRange): boolean => prefixBits === 0;
  policy.deniesAll = policy.denied.some(coversAll) && !policy.allowed.some(coversAll);
  return policy;
}

/** The first of the allowed domains that covers `name`. */
export function domainAllowing(policy: EgressPolicy, name: string): string | undefined {
  return policy.allowedDomains.find((domain) =>
    domain.startsWith('*.') ? name.endsWith(domain.slice(1)) : name === domain,
  );
}

export function allowsDomain(policy: EgressPolicy, name: string): boolean {
  return domainAllowing(policy, name) !== undefined;
}
