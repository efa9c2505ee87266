import { networkInterfaces } from 'node:os';
import { KiB, type ListenAddress } from '../../core/index.js';
import { type AddressRange, formatRange, rangeHolds } from './addresses.js';
import type { EgressPolicy } from './egress-policy.js';
import { DNS_ADDRESS, GATEWAY_ADDRESS, GUEST_ADDRESS, TAP_NAME } from './guest-network.js';
import { addressesOnlyIn, type Resolved } from './resolved-addresses.js';

export const UPLINK_NAME = 'uplink';

/** The services for a host that Azure, Oracle and Alibaba keep outside the link-local range. */
const CLOUD_SERVICES = ['168.63.129.16/32', '192.0.0.192/32', '100.100.100.200/32'];
/** This host, loopback, link-local (where most clouds keep their metadata), multicast and reserved. */
const NEVER_REACHABLE = ['0.0.0.0/8', '127.0.0.0/8', '169.254.0.0/16', '224.0.0.0/3', ...CLOUD_SERVICES];
/** The host's containers and neighbours. Only the operator may open these, not a sandbox's own rules. */
const PRIVATE = ['10.0.0.0/8', '100.64.0.0/10', '172.16.0.0/12', '192.168.0.0/16'];

export interface HostRanges {
  /** Holds the addresses of all sandboxes' links. */
  links: AddressRange;
  openPrivate: readonly AddressRange[];
  /** The operator's, which nothing opens. */
  denied: readonly AddressRange[];
  /** An IPv4 address. */
  hostService?: ListenAddress | undefined;
}

function hostAddresses(): string[] {
  const all = Object.values(networkInterfaces()).flatMap((addresses) => addresses ?? []);
  return all.filter(({ family }) => family === 'IPv4').map(({ address }) => address);
}

function toAny(ranges: readonly string[], verdict: string): string {
  // One rule each, because a set refuses ranges that overlap.
  return ranges.map((range) => `ip daddr ${range} ${verdict}`).join('\n');
}

/**
 * The guest may ask the resolver, and answer what the host dials. Nothing else in the namespace is open to it,
 * and the VMM's own sockets lead nowhere.
 */
export const BASE_RULES = `
  table inet sandbox {
    set resolved { type ipv4_addr; }
    chain refuse { meta l4proto tcp reject with tcp reset; reject; }
    chain egress { goto refuse; }
    chain rules { goto refuse; }
    chain limits {}
    chain input {
      type filter hook input priority 0; policy drop;
      iifname "${TAP_NAME}" ct state established,related accept
      iifname "${TAP_NAME}" ip daddr ${DNS_ADDRESS} meta l4proto { tcp, udp } th dport 53 accept
      iifname "${TAP_NAME}" goto refuse
    }
    chain output { type filter hook output priority 0; oifname "${UPLINK_NAME}" drop; }
    chain forward {
      type filter hook forward priority 0; policy drop;
      jump limits
      iifname "${UPLINK_NAME}" ct state established,related accept
      ct state invalid drop
      iifname "${TAP_NAME}" ip saddr ${GUEST_ADDRESS} goto egress
    }
    chain nat { type nat hook postrouting priority 100; oifname "${UPLINK_NAME}" masquerade; }
  }`;

/** More than the largest packet, which the kernel may have joined from many. */
const BURST_BYTES = 128 * KiB;

/** What is over the rate is dropped, which makes TCP slow down. */
export function rateScript(bytesPerSecond: number): string {
  const over = `limit rate over ${bytesPerSecond} bytes/second burst ${BURST_BYTES} bytes drop`;
  return ['iifname', 'oifname'].map((way) => `add rule inet sandbox limits ${way} "${TAP_NAME}" ${over}`).join('\n');
}

/** Each also takes an entry in the host's own table of connections, which all guests share. */
export function connectionsScript(most: number): string {
  return `add rule inet sandbox limits iifname "${TAP_NAME}" ct state new ct count over ${most} goto refuse`;
}

/** Follows `BASE_RULES`. The service answers at the gateway's address and at its own, and the sandbox's rules and limits hold for it. */
export function hostServiceScript({ host, port }: ListenAddress): string {
  const toService = (address: string): string => `iifname "${TAP_NAME}" ip daddr ${address} tcp dport ${port}`;
  return `
    insert rule inet sandbox input ${toService(GATEWAY_ADDRESS)} goto rules
    insert rule inet sandbox input ${toService(GATEWAY_ADDRESS)} jump limits
    add rule inet sandbox output tcp sport ${port} jump limits
    table inet sandbox {
      chain service { type nat hook prerouting priority -100; ${toService(host)} dnat ip to ${GATEWAY_ADDRESS}; }
    }`;
}

/** Every outgoing packet passes these, so a new rule also cuts connections that are open. */
export function egressScript(policy: EgressPolicy, ranges: HostRanges, resolved: Resolved): string {
  // The host's own table refuses its addresses too, also those that it gains later.
  const ownAddresses = hostAddresses().filter((address) => !rangeHolds(ranges.links, address));
  return `
    flush chain inet sandbox egress
    flush chain inet sandbox rules
    flush set inet sandbox resolved
    table inet sandbox {
      chain egress {
        ${toAny([...NEVER_REACHABLE, ...[ranges.links, ...ranges.denied].map(formatRange), ...ownAddresses], 'goto refuse')}
        ${toAny(ranges.openPrivate.map(formatRange), 'goto rules')}
        ${toAny(PRIVATE, 'goto refuse')}
        goto rules
      }
      chain rules {
        ip daddr @resolved accept
        ${toAny(policy.allowed.map(formatRange), 'accept')}
        ${toAny(policy.denied.map(formatRange), 'goto refuse')}
        accept
      }
    }
    ${resolvedScript([], resolved)}`;
}

/** Empty when the same addresses stay open. */
export function resolvedScript(before: Resolved, after: Resolved): string {
  const change = (verb: string, addresses: string[]): string =>
    addresses.length === 0 ? '' : `${verb} element inet sandbox resolved { ${addresses.join(', ')} }\n`;
  return change('delete', addressesOnlyIn(before, after)) + change('add', addressesOnlyIn(after, before));
}
