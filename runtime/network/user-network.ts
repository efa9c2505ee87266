import { randomInt } from 'node:crypto';
import { Socket } from 'node:net';
import { type Limits, type SnapyardError, unavailable } from '../../core/index.js';
import { type EgressPolicy, parseEgressRules } from './egress-policy.js';
import type { ForwardPort, UserNetwork } from './guest-network.js';
import { dial } from './sockets.js';

export function needsRoot(what: string): SnapyardError {
  return unavailable('rules-need-root', `QEMU’s user networking cannot ${what}.`, 'Run snapyard as root.');
}

function requireAllOrNothing({ denied, deniesAll, allowed, allowedDomains }: EgressPolicy): void {
  if (denied.length === 0 || (deniesAll && allowed.length + allowedDomains.length === 0)) return;
  throw needsRoot('allow some addresses and deny others');
}

export function refuseLimits({ networkBytesPerSecond, connections }: Limits): void {
  if (networkBytesPerSecond || connections) throw needsRoot('limit a guest’s rate or connections');
}

export function openUserNetwork(policy: EgressPolicy): UserNetwork {
  requireAllOrNothing(policy);
  let isRestricted = policy.deniesAll;
  let forward: ForwardPort | undefined;
  // Guests reach 127.0.0.1 through their gateway, and must not find an agent's port there.
  const hostAddress = `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;
  const hostPorts = new Map<number, Promise<number>>();
  return {
    kind: 'user',
    get isRestricted(): boolean {
      return isRestricted;
    },
    limit: refuseLimits,
    attach: (forwardPort) => {
      forward = forwardPort;
      hostPorts.clear();
    },
    connect: async (port, signal) => {
      if (forward === undefined) throw new Error('No VM is on this network.');
      const hostPort = hostPorts.get(port) ?? forward(hostAddress, port);
      hostPorts.set(port, hostPort);
      hostPort.catch(() => hostPorts.delete(port));
      return dial(new Socket(), hostAddress, await hostPort, signal);
    },
    setRules: async (rules) => {
      const next = parseEgressRules(rules);
      requireAllOrNothing(next);
      if (forward && next.deniesAll !== isRestricted) throw needsRoot('change the rules of a running guest');
      isRestricted = next.deniesAll;
    },
    [Symbol.asyncDispose]: async () => {
      forward = undefined;
    },
  };
}
