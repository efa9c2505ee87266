import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { badInput, parseJson, type Settings } from '../core/index.js';
import { ClusterKey } from '../p2p/index.js';
import { headerOf, ROLES } from '../server/index.js';

export const VOUCHER_HEADER = 'snapyard-cluster';
const MIN_SECRET_LENGTH = 16;
/** Members' clocks must agree this well. */
const VOUCHER_LIFE_MS = 60_000;

const VOUCHER = z.object({
  atMs: z.number(),
  /** The one node that may take it. */
  to: z.optional(z.string()),
  /** The API key that the gateway has checked. Calls between members have none. */
  caller: z.optional(z.object({ name: z.string(), role: z.enum(ROLES) })),
});

export type Voucher = Omit<z.infer<typeof VOUCHER>, 'atMs'>;

/** What members prove themselves with. The secret itself is never sent or stored. */
export class ClusterSecret {
  /** Tells clusters apart that share a repository. */
  readonly clusterId: string;
  readonly #key: ClusterKey;

  constructor({ clusterSecret = '' }: Pick<Settings, 'clusterSecret'>) {
    if (clusterSecret.length < MIN_SECRET_LENGTH) {
      throw badInput(
        'no-cluster-secret',
        `A cluster needs a secret of at least ${MIN_SECRET_LENGTH} characters.`,
        'Set SNAPYARD_CLUSTER_SECRET to the same random text on every node, scheduler and gateway.',
      );
    }
    this.#key = new ClusterKey({ p2pSecret: `cluster\0${clusterSecret}` });
    this.clusterId = this.#key.derive('cluster id', '').toString('hex');
  }

  encrypt(purpose: string, value: unknown): Buffer {
    return this.#key.encrypt(purpose, Buffer.from(JSON.stringify(value)));
  }

  /** Undefined unless a member encrypted it, for this purpose. The limits are those of `parseJson`. */
  decrypt(purpose: string, encrypted: Buffer, maxValues?: number, maxKeys?: number): unknown {
    const bytes = this.#key.decrypt(purpose, encrypted);
    return bytes && parseJson(bytes, maxValues, maxKeys);
  }

  /** A header's value that is good for one method and target, for a short time. */
  vouch(method: string, target: string, voucher: Voucher): string {
    return this.encrypt(`voucher ${method} ${target}`, { ...voucher, atMs: Date.now() }).toString('base64url');
  }

  voucherOf(request: Pick<IncomingMessage, 'headers' | 'method' | 'url'>, nodeId?: string): Voucher | undefined {
    const written = headerOf(request, VOUCHER_HEADER);
    if (written === undefined) return undefined;
    const encrypted = Buffer.from(written, 'base64url');
    const { data } = VOUCHER.safeParse(this.decrypt(`voucher ${request.method} ${request.url}`, encrypted));
    return data && data.to === nodeId && Math.abs(Date.now() - data.atMs) <= VOUCHER_LIFE_MS ? data : undefined;
  }
}
