import { randomInt } from 'node:crypto';
import { existsSync, writeFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { Cleanup, errorCode, errorMessage, log, unavailable } from '../../core/index.js';
import { type AddressRange, formatAddress, formatRange } from './addresses.js';
import { startDnsRelay } from './dns-relay.js';
import { allowsDomain, domainAllowing, type EgressPolicy, parseEgressRules } from './egress-policy.js';
import {
  DNS_ADDRESS,
  GATEWAY_ADDRESS,
  GATEWAY_MAC,
  GUEST_ADDRESS,
  GUEST_MAC,
  TAP_NAME,
  type TapNetwork,
} from './guest-network.js';
import { LINK_PREFIX, prepareHost } from './host-firewall.js';
import { startHostRelay } from './host-relay.js';
import { addAddress, addDefaultRoute, addNeighbour, addVethPair, bringUp, openTap, setUpTap } from './links.js';
import { Namespace } from './namespace.js';
import { applyRules } from './nftables.js';
import { type Resolved, withAnswer } from './resolved-addresses.js';
import {
  BASE_RULES,
  connectionsScript,
  egressScript,
  type HostRanges,
  hostServiceScript,
  rateScript,
  resolvedScript,
  UPLINK_NAME,
} from './sandbox-firewall.js';
import { dial, socketInside } from './sockets.js';

const DEFAULT_CONNECTIONS = 4096;

/** False once the kernel has turned out to lack the module for it. */
let limitsByDefault = true;

function addTap(): void {
  const noIpv6 = '/proc/sys/net/ipv6/conf/default/disable_ipv6';
  if (existsSync(noIpv6)) writeFileSync(noIpv6, '1');
  writeFileSync('/proc/sys/net/ipv4/ip_forward', '1');
  // A closed socket holds the namespace for as long as it tries to reach the guest: three seconds, instead of a hundred.
  writeFileSync('/proc/sys/net/ipv4/tcp_orphan_retries', '3');
  setUpTap(TAP_NAME, 0);
  addAddress(TAP_NAME, GATEWAY_ADDRESS, 24);
  addAddress(TAP_NAME, DNS_ADDRESS, 24);
  bringUp(TAP_NAME, GATEWAY_MAC);
  // An ARP request that a stopped guest misses is repeated only a second later.
  addNeighbour(TAP_NAME, GUEST_ADDRESS, GUEST_MAC);
}

/**
 * Links a namespace to the host with a free pair of addresses. The device is named after them, and the
 * kernel gives a name out once, so processes need no other agreement.
 */
function addUplink(namespace: Namespace, range: AddressRange): void {
  const pairs = 2 ** (31 - range.prefixBits);
  const start = randomInt(pairs);
  for (let step = 0; step < pairs; step++) {
    const hostEnd = range.first + 2 * ((start + step) % pairs);
    const name = `${LINK_PREFIX}${(hostEnd / 2).toString(36)}`;
    try {
      addVethPair(name, UPLINK_NAME, namespace.fd);
    } catch (error) {
      if (errorCode(error) === 'EEXIST') continue;
      throw error;
    }
    addAddress(name, formatAddress(hostEnd), 31);
    bringUp(name);
    namespace.inside(() => {
      addAddress(UPLINK_NAME, formatAddress(hostEnd + 1), 31);
      bringUp(UPLINK_NAME);
      addDefaultRoute(formatAddress(hostEnd));
    });
    return;
  }
  const message = `Every address of ${formatRange(range)} is taken by a sandbox.`;
  throw unavailable('network-full', message, 'Remove some sandboxes, or give a larger --link-range.');
}

export async function openTapNetwork(ranges: HostRanges, firstPolicy: EgressPolicy): Promise<TapNetwork> {
  await using setUp = new Cleanup();
  const namespace = new Namespace();
  setUp.defer(() => namespace.close());
  namespace.inside(addTap);
  const apply = (script: string): void => namespace.inside(() => applyRules(script));

  let policy = firstPolicy;
  let resolved: Resolved = [];
  apply(`${BASE_RULES}\n${egressScript(policy, ranges, [])}`);
  await prepareHost();
  addUplink(namespace, ranges.links);

  const stopRelay = startDnsRelay(namespace, {
    // A name is a message to whoever serves it, so a guest that may reach nothing may not ask.
    mayResolve: (name) => !policy.deniesAll || allowsDomain(policy, name),
    onResolved: (name, addresses) => {
      const domain = domainAllowing(policy, name);
      if (domain === undefined || addresses.length === 0) return;
      const next = withAnswer(resolved, domain, name, addresses);
      const script = resolvedScript(resolved, next);
      if (script !== '') apply(script);
      resolved = next;
    },
  });
  setUp.defer(stopRelay);
  if (ranges.hostService) {
    apply(hostServiceScript(ranges.hostService));
    setUp.defer(startHostRelay(namespace, ranges.hostService));
  }

  // Nothing else would tell these that the guest has gone.
  const sockets = new Set<Socket>();
  setUp.defer(() => {
    for (const socket of sockets) socket.destroy(socket.connecting ? new Error('The network is closed.') : undefined);
  });

  const cleanup = setUp.move();
  return {
    kind: 'tap',
    inside: (action) => namespace.inside(action),
    giveTapTo: (uid) => namespace.inside(() => setUpTap(TAP_NAME, uid)),
    openTap: () => namespace.inside(() => openTap(TAP_NAME)),
    limit: ({ networkBytesPerSecond, connections }) => {
      if (networkBytesPerSecond) apply(rateScript(networkBytesPerSecond));
      if (connections) apply(connectionsScript(connections));
      try {
        if (connections === undefined && limitsByDefault) apply(connectionsScript(DEFAULT_CONNECTIONS));
      } catch (error) {
        if (errorCode(error) !== 'firewall-failed') throw error;
        limitsByDefault = false;
        log.warn(
          `Sandboxes' connections are not limited, which needs the module nft_connlimit: ${errorMessage(error)}`,
        );
      }
    },
    connect: async (port, signal) => {
      const socket = socketInside(namespace);
      sockets.add(socket.once('close', () => sockets.delete(socket)));
      return dial(socket, GUEST_ADDRESS, port, signal);
    },
    setRules: async (rules) => {
      const next = parseEgressRules(rules);
      const stillAllowed = resolved.filter(({ name }) => allowsDomain(next, name));
      apply(egressScript(next, ranges, stillAllowed));
      [policy, resolved] = [next, stillAllowed];
    },
    [Symbol.asyncDispose]: () => cleanup[Symbol.asyncDispose](),
  };
}
