import { randomInt } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { type FrameWant, hotSetDigest, type PeerCall, type PeerSource, type PeerStream } from '../cache/index.js';
import { abortable, collect, errorMessage, isKind, log, MiB, type Settings, type World } from '../core/index.js';
import { FRAME_PAGES, MAX_STORED_FRAME_BYTES, malformed, type PackRef, type RecordName } from '../formats/index.js';
import { type FetchedFrame, type Repository, runPageJob } from '../repository/index.js';
import { Avoidance } from './avoidance.js';
import { ClusterKey } from './cluster-key.js';
import { Members } from './members.js';
import { type Peer, RANGE_FRAMES, rangeUnit, relayFor, type Unit } from './peer-choice.js';
import { isTooSlow, type Limits, PeerClient } from './peer-client.js';
import { splitFrames } from './protocol.js';

const MAX_ATTEMPTS = 3;
const RANGE_BYTES = RANGE_FRAMES * (MAX_STORED_FRAME_BYTES + 4);
const HOT_SET_LIMITS = { waitMs: 30_000, transferMs: 20_000, maxBytes: 400 * MiB };
const URGENT: Limits = { silenceMs: 200, waitMs: 1000, transferMs: 1000, maxBytes: RANGE_BYTES };
/** A peer that waits long is most likely waiting for the store, and more requests to that would not help. */
const BULK: Limits = { silenceMs: 2500, waitMs: 30_000, transferMs: 5000, maxBytes: RANGE_BYTES };

export interface Question {
  unit: Unit;
  /** A bit for each wanted frame of the range. */
  bits: number;
  isUrgent: boolean;
  /** False for a peer that is being avoided, or has been asked already. */
  isUsable(address: string): boolean;
}

/** The next peer to ask, if any. One that may fetch has the last word, unless it fails. */
export type Routing = (question: Question) => Promise<{ peer: Peer; mayFetch: boolean } | undefined>;

/** For every process but the one that serves peers. */
export function connectToPeers(settings: Settings, repository: Repository): PeerSource {
  const key = new ClusterKey(settings);
  const members = new Members(settings, repository, key);
  const readerSeed = randomInt(2 ** 32);
  const routing: Routing = async ({ unit, isUrgent, isUsable }) => {
    const peers = (await members.known(isUrgent)).filter(({ address }) => isUsable(address));
    const peer = relayFor(peers, unit, readerSeed);
    return peer && { peer, mayFetch: true };
  };
  return new PeerFetcher(key, routing, repository.world, () => members.close());
}

/** Asks peers, checks what they send, and keeps away from those that fail. */
export class PeerFetcher implements PeerSource {
  readonly #client: PeerClient;
  readonly #avoidance: Avoidance;

  constructor(
    key: ClusterKey,
    private readonly routing: Routing,
    clock: Pick<World, 'nowMs'>,
    private readonly onClose?: () => void,
  ) {
    this.#client = new PeerClient(key);
    this.#avoidance = new Avoidance(clock);
  }

  async frames(pack: PackRef, wants: readonly FrameWant[], call: PeerCall): Promise<FetchedFrame[]> {
    const ranges = new Map<number, FrameWant[]>();
    for (const { index, digest, mask } of wants) {
      const range = Math.floor(index / RANGE_FRAMES);
      ranges.set(range, [...(ranges.get(range) ?? []), { index, digest, mask }]);
    }
    const fetched = [...ranges].map(([range, ofRange]) =>
      this.#fetchRange(rangeUnit(pack.digest, range * RANGE_FRAMES), pack, ofRange, call),
    );
    return (await Promise.all(fetched)).flat();
  }

  async hotSet({ id, nonce }: RecordName, call: PeerCall): Promise<PeerStream | undefined> {
    const { isUrgent, signal } = call;
    const hotSet = { id, nonce };
    const limits = { ...(isUrgent ? URGENT : BULK), ...HOT_SET_LIMITS };
    let stream: PeerStream | undefined;
    await this.#tryPeers(hotSetDigest(hotSet).slice(0, 16), 1, call, async (address, mayFetch) => {
      const pieces = this.#client.ask(address, { mayFetch, isUrgent, subject: { hotSet } }, limits, signal);
      const first = await pieces.next();
      if (first.done) return false;
      const noteFailure = (error: unknown): void => this.#noteFailure(address, error);
      async function* chunks(start: Buffer): AsyncGenerator<Buffer> {
        try {
          yield start;
          yield* pieces;
        } catch (error) {
          noteFailure(error);
          throw new Error('The peer broke off.', { cause: error });
        } finally {
          await pieces.return(undefined);
        }
      }
      stream = { chunks: chunks(first.value), blame: () => this.#avoidance.noteFault(address, 'lied') };
      return true;
    });
    return stream;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.onClose?.();
    this.#client.close();
  }

  async #fetchRange(unit: Unit, pack: PackRef, all: FrameWant[], call: PeerCall): Promise<FetchedFrame[]> {
    const { isUrgent, signal } = call;
    const bits = all.reduce((sum, { index }) => sum | (1 << (index % RANGE_FRAMES)), 0);
    const fetched: FetchedFrame[] = [];
    let wants = all;
    await this.#tryPeers(unit, bits, call, async (address, mayFetch) => {
      const question = { mayFetch, isUrgent, subject: { pack, wants } };
      const pieces = await collect(this.#client.ask(address, question, isUrgent ? URGENT : BULK, signal));
      const copies = splitFrames(Buffer.concat(pieces), wants.length);
      const frames = wants.flatMap((want, at) => {
        const stored = copies[at];
        return stored ? [{ ...want, stored, checksum: crc32(stored) }] : [];
      });
      const { hashes } = await runPageJob('verify', { frames }, frames.length * FRAME_PAGES);
      if (hashes.includes(null)) throw malformed('reply', 'has a frame that does not match its digest');
      fetched.push(...frames);
      wants = wants.filter((_, at) => !copies[at]);
      return wants.length === 0;
    });
    return fetched;
  }

  async #tryPeers(
    unit: Unit,
    bits: number,
    { isUrgent, signal }: PeerCall,
    ask: (address: string, mayFetch: boolean) => Promise<boolean>,
  ): Promise<void> {
    const asked = new Set<string>();
    while (asked.size < MAX_ATTEMPTS) {
      const isNotAvoided = this.#avoidance.usable();
      const isUsable = (address: string): boolean => isNotAvoided(address) && !asked.has(address);
      const choice = await abortable(this.routing({ unit, bits, isUrgent, isUsable }), signal);
      if (!choice) return;
      const { address } = choice.peer;
      asked.add(address);
      try {
        const isDone = await ask(address, choice.mayFetch);
        this.#avoidance.noteSuccess(address);
        if (isDone || choice.mayFetch) return;
      } catch (error) {
        signal.throwIfAborted();
        this.#noteFailure(address, error);
        // A guest has waited long enough.
        if (isUrgent && isTooSlow(error)) return;
      }
    }
  }

  #noteFailure(address: string, error: unknown): void {
    log.debug('A peer failed.', { address, reason: errorMessage(error) });
    const fault = isKind(error, 'damaged') ? 'lied' : 'failed';
    this.#avoidance.noteFault(address, isTooSlow(error) ? 'silent' : fault);
  }
}
