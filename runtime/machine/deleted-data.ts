// Takes what a guest has deleted out of its upper. Firecracker passes no discard on, so the agent is asked instead.
import { abortable, type ByteRange, logFailure, MiB } from '../../core/index.js';
import { type Agent, FIRST_VERSION_WITH_DRIVES } from '../agent/index.js';
import type { BlockClient } from '../block/client.js';

/** Less is not worth the guest's time: before a capture, and while it only runs. */
const LEAST_BYTES = { capture: 8 * MiB, running: 256 * MiB };
const INTERVAL_MS = 60_000;
/** A pause must not depend on its guest. */
const ANSWER_MS = 5000;
/** ext4 reads the map of so much at once. */
const GROUP_BYTES = 128 * MiB;

export class DeletedData implements Disposable {
  readonly #timer = setInterval(() => void this.drop('running'), INTERVAL_MS).unref();
  /** One at a time, since each relies on the writes that were noted since it began. */
  #dropping: Promise<void> = Promise.resolve();

  constructor(
    private readonly agent: Agent,
    private readonly mount: BlockClient,
    private readonly diskFile: string,
    private readonly upperLimitBytes = Infinity,
  ) {}

  /** It only saves space, so it never fails. */
  drop(when: keyof typeof LEAST_BYTES): Promise<void> {
    const signal = AbortSignal.timeout(ANSWER_MS);
    this.#dropping = this.#dropping
      .then(() => this.#drop(Math.min(LEAST_BYTES[when], this.upperLimitBytes / 2), signal))
      .catch(logFailure('Deleted data was not dropped', 'debug'));
    return this.#dropping;
  }

  [Symbol.dispose](): void {
    clearInterval(this.#timer);
  }

  async #drop(leastBytes: number, signal: AbortSignal): Promise<void> {
    const { agent, mount, diskFile } = this;
    if (agent.protocolVersion < FIRST_VERSION_WITH_DRIVES) return;
    const held = await mount.call('beginDiscard', diskFile, leastBytes);
    if (held.length === 0) return;
    await mount.call('discard', diskFile, await abortable(agent.listFreeSpace(spansOf(held), signal), signal));
  }
}

function spansOf(ranges: readonly ByteRange[]): ByteRange[] {
  const spans: ByteRange[] = [];
  for (const { offset, length } of ranges) {
    const last = spans.at(-1);
    if (last && offset - last.offset - last.length < GROUP_BYTES) last.length = offset + length - last.offset;
    else spans.push({ offset, length });
  }
  return spans;
}
