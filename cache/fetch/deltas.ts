// A delta is decoded when it is first asked for, and kept as a frame that stands alone. So nothing that reads the cache,
// such as a peer, a hot set or a guest's next read, needs its bases.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { logFailure, present, sharedWork, Turns } from '../../core/index.js';
import {
  type BaseRef,
  decodeFrame,
  dictionaryOf,
  encodeFrame,
  FRAME_BYTES,
  type Frame,
  malformed,
  type PackRef,
  type PackTable,
} from '../../formats/index.js';
import { type FetchedFrame, faultAsBase } from '../../repository/index.js';
import type { FrameRequests, Requester, Urgency } from './frame-requests.js';
import type { LocalData } from './local-data.js';
import { storedName } from './stored-items.js';

/** What a frame usually takes as stored. */
export const USUAL_FRAME_BYTES = FRAME_BYTES / 4;

/** Each holds its decoded bases, and a pull asks for thousands at once. */
const CONCURRENT_FILLS = 64;

export type FindTable = (pack: PackRef, requester: Requester) => Promise<PackTable>;

export class Deltas {
  /** What decoding has added to the cache, beyond what was fetched. */
  keptBytes = 0;
  readonly #expanding = new Map<string, Promise<Buffer>>();
  readonly #fills = new Turns(CONCURRENT_FILLS);

  constructor(
    private readonly local: LocalData,
    private readonly requests: Pick<FrameRequests, 'requestStored' | 'isPending'>,
    private readonly findTable: FindTable,
  ) {}

  /** The delta itself, if this node has it. */
  held(pack: PackRef, index: number, mask: number): FetchedFrame | undefined {
    const entry = pack.hasDeltas ? this.local.table(pack)?.frames[index] : undefined;
    const stored = entry?.bases && this.local.stored(storedName(entry, mask));
    return stored && { ...entry, index, stored };
  }

  /** Lets bases travel beside their delta. Whoever decodes it meets any error. */
  fetchBases(bases: readonly BaseRef[], urgency: Urgency, requester: Requester): void {
    const fetchOne = async (base: BaseRef): Promise<void> => {
      const want = await this.#wantOf(base, requester);
      if (!this.local.has({ kind: 'frame', ...want }))
        await this.requests.requestStored(base.pack, want, urgency, requester);
    };
    for (const base of bases) fetchOne(base).catch(logFailure('A base was not fetched ahead', 'debug'));
  }

  /** What fetching these bases would cost. Those in `counted` are free, and the others are added to it. */
  missingBytes(bases: readonly BaseRef[], counted: Set<string>): number {
    let bytes = 0;
    for (const { pack, index, mask } of bases) {
      if (counted.size === counted.add(`${pack.id}/${index}`).size) continue;
      const entry = this.local.table(pack)?.frames[index];
      const isAtHand = entry && (this.requests.isPending(entry.digest) || this.local.has(storedName(entry, mask)));
      if (!isAtHand) bytes += entry?.length ?? USUAL_FRAME_BYTES;
    }
    return bytes;
  }

  /** Verifies a delta, and gives it stored as a frame that stands alone. Undefined when a prefetch was given up. */
  expand(delta: FetchedFrame, urgency: Urgency, requester: Requester): Promise<Buffer | undefined> {
    if (urgency !== 'fill') return this.#expand(delta, urgency, requester);
    return this.#fills.take(async () => {
      await nextTurn();
      return requester.signal.aborted ? undefined : this.#expand(delta, urgency, requester);
    });
  }

  async #expand(delta: FetchedFrame, urgency: Urgency, requester: Requester): Promise<Buffer | undefined> {
    const bases = await Promise.all(present(delta.bases).map((base) => this.#obtainBase(base, urgency, requester)));
    if (!bases.every((base) => base !== undefined)) return undefined;
    const name = storedName(delta, 0);
    return sharedWork(this.#expanding, name.digest, async () => {
      try {
        return this.keepAlone(
          delta.digest,
          decodeFrame(delta.stored, delta.digest, undefined, dictionaryOf(bases)),
          urgency,
        );
      } catch (error) {
        this.local.drop(name);
        throw error;
      }
    });
  }

  keepAlone(digest: string, frame: Frame, urgency: Urgency): Buffer {
    const bytes = encodeFrame(frame, 'fast');
    this.keptBytes += bytes.length;
    this.local.add([{ kind: 'frame', digest, mask: frame.presentMask, bytes }], 'plain', false);
    if (urgency !== 'fill') this.local.addFrame(digest, frame);
    return bytes;
  }

  async #obtainBase(
    base: BaseRef,
    urgency: Urgency,
    requester: Requester,
  ): Promise<{ frame: Frame; mask: number } | undefined> {
    const want = await this.#wantOf(base, requester);
    const { digest, mask } = want;
    const held = this.local.frame(digest, mask, requester.counters);
    if (held) return { frame: held, mask };
    const fetched = await this.requests.requestStored(base.pack, want, urgency, requester);
    return fetched && { frame: this.local.frame(digest, mask) ?? decodeFrame(fetched.stored, digest), mask };
  }

  async #wantOf(base: BaseRef, requester: Requester): Promise<{ index: number; digest: string; mask: number }> {
    const table = await this.findTable(base.pack, requester);
    const fault = faultAsBase(table, base);
    if (fault) throw malformed('pack', fault);
    return { index: base.index, digest: present(table.frames[base.index]).digest, mask: base.mask };
  }
}
