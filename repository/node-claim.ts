// Keeps two daemons from using one node id. Each would take the other's running sandboxes for its own lost ones.

import { hostname } from 'node:os';
import * as z from 'zod/mini';
import {
  blake3Hex,
  collect,
  conflict,
  errorMessage,
  isKind,
  log,
  logFailure,
  type SnapyardError,
  toSnapyardError,
} from '../core/index.js';
import { type DocumentFormat, decodeDocument, encodeDocument } from '../formats/index.js';
import { type CellState, changeCell, readCell, writeCell } from './cells.js';
import { PREFIXES } from './keys.js';
import { Repository } from './repository.js';

const RENEWALS_PER_EXPIRY = 3;
const RELEASE_TIMEOUT_MS = 2000;
/** A daemon must be able to start, to read and to prune, where it cannot write. */
const UNWRITABLE_CODES = ['access-denied', 'disk-full'];

interface Claimant {
  instance: string;
  host: string;
  pid: number;
}

function claimantFormat(): DocumentFormat<Claimant> {
  const schema = z.object({ instance: z.string(), host: z.string(), pid: z.number() });
  return { noun: 'claim to a node id', magic: 'SYND', version: 1, schema };
}

/** A cell that the daemon rewrites while it lives. It expires as a commit's marker does. */
export class NodeClaim implements AsyncDisposable {
  /** Resolves if another daemon has taken the id, while this one was frozen or cut off. */
  readonly lost: Promise<SnapyardError>;
  readonly #key: string;
  readonly #value: Buffer;
  readonly #stop = new AbortController();
  #onLost: (error: SnapyardError) => void = () => {};
  #upkeep: Promise<void> | undefined;

  private constructor(
    private readonly repository: Repository,
    private readonly nodeId: string,
    private readonly instance: string,
  ) {
    this.#key = `${PREFIXES.nodes}${blake3Hex(Buffer.from(nodeId)).slice(0, 32)}.cell`;
    this.#value = encodeDocument(claimantFormat(), { instance, host: hostname(), pid: process.pid });
    this.lost = new Promise((resolve) => {
      this.#onLost = resolve;
    });
  }

  /** An earlier claim of the same `instance` is known to be dead. Any other is watched until it is renewed or expires. */
  static async take(
    repository: Repository,
    nodeId: string,
    instance: string,
    signal?: AbortSignal,
  ): Promise<NodeClaim> {
    const claim = new NodeClaim(repository, nodeId, instance);
    await claim.#take(signal).catch((error: unknown) => {
      if (!UNWRITABLE_CODES.includes(toSnapyardError(error).code)) throw error;
    });
    claim.#upkeep = claim.#keep();
    return claim;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stop.abort();
    await this.#upkeep;
    const release = (value: Buffer | null): null | 'unchanged' => (value && !this.#rivalIn(value) ? null : 'unchanged');
    await changeCell(this.repository, this.#key, release, AbortSignal.timeout(RELEASE_TIMEOUT_MS)).catch(
      logFailure('The claim to the node id is left to expire', 'debug'),
    );
  }

  async #take(signal: AbortSignal | undefined): Promise<void> {
    const { repository } = this;
    for (let watched: CellState | undefined; ; ) {
      const current = await this.#read(signal);
      const rival = this.#rivalIn(current.value);
      if (rival && watched && current.version !== watched.version) throw this.#takenBy(rival);
      if (rival && !(await this.#hasExpired(signal))) {
        if (!watched) log.info(`Waiting to see whether ${rival.host} still uses the node id ${this.nodeId}.`);
        await repository.world.sleep(repository.timing.pollMs, signal);
      } else if (await writeCell(repository, this.#key, { ...current, value: this.#value }, signal)) return;
      watched = current;
    }
  }

  async #keep(): Promise<void> {
    const { backend, world, timing } = this.repository;
    const { signal } = this.#stop;
    while (!signal.aborted) {
      try {
        await world.sleep(timing.markerExpiryMs / RENEWALS_PER_EXPIRY, signal);
        const current = await this.#read(signal);
        const rival = this.#rivalIn(current.value);
        if (rival && !(await this.#hasExpired(signal))) return this.#onLost(this.#takenBy(rival));
        // A shared folder that is not mounted must stay empty.
        if (current.version === undefined && !(await new Repository(backend).exists(signal))) continue;
        await writeCell(this.repository, this.#key, { ...current, value: this.#value }, signal);
      } catch (error) {
        if (!signal.aborted) log.debug('The claim to the node id was not renewed.', { reason: errorMessage(error) });
      }
    }
  }

  /** A damaged claim is written over, since a living daemon would have done so. */
  async #read(signal: AbortSignal | undefined): Promise<CellState> {
    try {
      return await readCell(this.repository, this.#key, signal);
    } catch (error) {
      if (!isKind(error, 'damaged')) throw error;
      return { value: null, version: (await this.repository.backend.getCell(this.#key, { signal }))?.version };
    }
  }

  async #hasExpired(signal: AbortSignal | undefined): Promise<boolean> {
    const { backend, timing } = this.repository;
    const [cell] = await collect(backend.list(this.#key, { signal }));
    return !cell || (await backend.nowMs({ signal })) - cell.modifiedMs > timing.markerExpiryMs;
  }

  #rivalIn(value: Buffer | null): Claimant | undefined {
    const claimant = value ? decodeDocument(claimantFormat(), value) : undefined;
    return claimant?.instance === this.instance ? undefined : claimant;
  }

  #takenBy({ host, pid }: Claimant): SnapyardError {
    const message = `The node id ${this.nodeId} is in use by process ${pid} on ${host}.`;
    return conflict('node-id-taken', message, 'Give each node its own --node-id, and a home that is not a copy.');
  }
}
