import { existsSync } from 'node:fs';
import { isIPv4 } from 'node:net';
import { badInput, limitsOn, present, type Settings, unavailable } from '../../core/index.js';
import { missingCapabilities } from '../system/capabilities.js';
import { checkHeadroom } from '../system/headroom.js';
import { type AddressRange, formatAddress, formatRange, parseRange, rangeHolds } from './addresses.js';
import { isIpv6Range, parseEgressRules } from './egress-policy.js';
import { type EgressRules, GUEST_ADDRESS, type GuestNetwork } from './guest-network.js';
import type { HostRanges } from './sandbox-firewall.js';
import { openTapNetwork } from './tap-network.js';
import { needsRoot, openUserNetwork, refuseLimits } from './user-network.js';

const GUEST_RANGE = present(parseRange(`${GUEST_ADDRESS}/24`));
const DEFAULT_LINK_RANGE = '10.207.0.0/16';

/** Why this process cannot give guests namespaces of their own, or undefined when it can. */
function whyNoTapNetwork(): string | undefined {
  if (process.platform !== 'linux' || process.getuid?.() !== 0) return 'this is not root on Linux';
  if (missingCapabilities('NET_ADMIN', 'SYS_ADMIN').length > 0) return 'CAP_NET_ADMIN or CAP_SYS_ADMIN is missing';
  return existsSync('/dev/net/tun') ? undefined : '/dev/net/tun is missing';
}

export function requireTapNetwork(): void {
  const obstacle = whyNoTapNetwork();
  if (obstacle === undefined) return;
  throw unavailable(
    'no-tap-network',
    `A network namespace cannot be made for the guest: ${obstacle}.`,
    'Run as root with all privileges, or pass --network user, which does not keep the guest from the host’s services.',
  );
}

/** Root never falls back by itself, since user networking leaves the host's services open to the guest. */
export function networkKind(settings: Settings): GuestNetwork['kind'] {
  return settings.network ?? (process.getuid?.() === 0 ? 'tap' : 'user');
}

function hostRanges(settings: Settings): HostRanges {
  const parse = (flag: string, text: string, mostBits: number): AddressRange => {
    const range = parseRange(text.trim());
    if (range && range.prefixBits <= mostBits) return range;
    const hint = 'Give an IPv4 range such as 10.20.0.0/16.';
    throw badInput('bad-setting', `${flag}: ${JSON.stringify(text)} is not a usable range.`, hint);
  };
  const links = parse('--link-range', settings.linkRange ?? DEFAULT_LINK_RANGE, 31);
  if (rangeHolds(links, GUEST_ADDRESS) || rangeHolds(GUEST_RANGE, formatAddress(links.first))) {
    const message = `--link-range: ${formatRange(links)} overlaps ${formatRange(GUEST_RANGE)}, which every guest uses.`;
    throw badInput('bad-setting', message, `Choose another range, such as ${DEFAULT_LINK_RANGE}.`);
  }
  const { allowHost: hostService } = settings;
  if (hostService && !(isIPv4(hostService.host) && hostService.port > 0)) {
    const message = `--allow-host: ${hostService.host}:${hostService.port} is not an IPv4 address with a port.`;
    throw badInput('bad-setting', message, 'Give one such as 127.0.0.1:8000.');
  }
  return {
    links,
    hostService,
    openPrivate: settings.allowPrivate?.split(',').map((text) => parse('--allow-private', text, 32)) ?? [],
    denied: (settings.denyOut?.split(',') ?? [])
      .filter((text) => !isIpv6Range(text.trim()))
      .map((text) => parse('--deny-out', text, 32)),
  };
}

/** For a daemon, which should refuse its settings when it starts, and not at each create. */
export function checkNetworkSettings(settings: Settings): void {
  if (networkKind(settings) === 'tap') return void hostRanges(settings);
  refuseDenied(settings);
  refuseLimits(limitsOn(settings));
}

function refuseDenied({ denyOut }: Settings): void {
  if (denyOut !== undefined) throw needsRoot('close the ranges of --deny-out');
}

export async function openNetwork(settings: Settings, rules: EgressRules = {}): Promise<GuestNetwork> {
  const policy = parseEgressRules(rules);
  // The network is the first thing that a start opens.
  checkHeadroom();
  if (networkKind(settings) === 'user') {
    refuseDenied(settings);
    return openUserNetwork(policy);
  }
  requireTapNetwork();
  return openTapNetwork(hostRanges(settings), policy);
}
