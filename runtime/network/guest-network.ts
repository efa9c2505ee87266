import type { Socket } from 'node:net';
import type { Limits } from '../../core/index.js';

/** Every guest has these addresses. They are frozen into its memory, so they are part of the machine layout. */
export const GUEST_ADDRESS = '10.0.2.15';
export const GATEWAY_ADDRESS = '10.0.2.2';
export const DNS_ADDRESS = '10.0.2.3';
export const GUEST_MAC = '06:00:0a:00:02:0f';
/** The address that QEMU's user networking gives its gateway, so that a snapshot moves between both kinds. */
export const GATEWAY_MAC = '52:55:0a:00:02:02';
export const TAP_NAME = 'tap0';

/** Where a guest may connect. An entry of `allowOut` beats one of `denyOut`, and what neither names is allowed. */
export interface EgressRules {
  /** False is the same as denying 0.0.0.0/0. */
  internet?: boolean;
  /** IPv4 addresses, CIDR ranges, and domains such as `example.com` and `*.example.com`. */
  allowOut?: readonly string[];
  /** IPv4 addresses and CIDR ranges. */
  denyOut?: readonly string[];
}

interface NetworkBase extends AsyncDisposable {
  /** Opens a TCP connection to a port of the guest, which sees it come from the gateway's address. */
  connect(port: number, signal?: AbortSignal): Promise<Socket>;
  /** Replaces all rules at once. They also apply to connections that are open. */
  setRules(rules: EgressRules): Promise<void>;
  /** Call it once, before the guest runs. */
  limit(limits: Limits): void;
}

/** A network namespace of the guest's own, with a tap in it. */
export interface TapNetwork extends NetworkBase {
  readonly kind: 'tap';
  /** Runs synchronous code in the namespace. A process that it spawns stays there. */
  inside<T>(action: () => T): T;
  /** Lets a VMM without privileges open the tap. */
  giveTapTo(uid: number): void;
  /** A descriptor for a VMM that cannot open /dev/net/tun, with no offloads. The caller closes it. */
  openTap(): number;
}

export type ForwardPort = (hostAddress: string, guestPort: number) => Promise<number>;

/** QEMU's user networking, which needs no privileges. */
export interface UserNetwork extends NetworkBase {
  readonly kind: 'user';
  readonly isRestricted: boolean;
  /** The driver supplies the means to forward a port of a loopback address to the guest. It gives that port's number. */
  attach(forward: ForwardPort): void;
}

export type GuestNetwork = TapNetwork | UserNetwork;
