import { fstatSync, ftruncateSync } from 'node:fs';
import { present } from '../../../core/index.js';
import { mapShared } from '../../system/memory-file.js';

const SLOTS_AT_ONCE = 64;

/**
 * Requests that are not answered yet, in a file in memory which the mount's owner holds. So the next process finds all
 * that a dead one had taken, and the kernel need not send any again, which before Linux 6.9 it cannot. A request
 * begins with its length, and a free slot with 0.
 */
export class RequestSlots {
  /** What an earlier process left. The kernel may no longer wait for all of it. */
  readonly left: Buffer[] = [];
  /** The last to be freed is used first, so that few are ever touched. */
  readonly #free: Buffer[] = [];
  readonly #touched = new WeakSet<Buffer>();
  #mappedBytes = 0;

  constructor(
    private readonly fd: number,
    private readonly slotBytes: number,
  ) {
    for (const { size } = fstatSync(fd); this.#mappedBytes < size; ) this.#mapMore();
  }

  take(): Buffer {
    if (this.#free.length === 0) {
      ftruncateSync(this.fd, this.#mappedBytes + SLOTS_AT_ONCE * this.slotBytes);
      this.#mapMore();
    }
    const slot = present(this.#free.pop());
    // The kernel faults no page in for a process that is being killed, and would fail the request that it was copying.
    if (!this.#touched.has(slot)) this.#touched.add(slot.fill(0));
    return slot;
  }

  /** Its length goes in last. */
  keepCopy(request: Buffer): Buffer {
    const slot = this.take();
    request.copy(slot, 4, 4, request.readUInt32LE());
    slot.writeUInt32LE(request.readUInt32LE());
    return slot;
  }

  free(slot: Buffer): void {
    slot.writeUInt32LE(0);
    this.#free.push(slot);
  }

  #mapMore(): void {
    const mapping = mapShared(this.fd, this.#mappedBytes, SLOTS_AT_ONCE * this.slotBytes);
    this.#mappedBytes += mapping.length;
    for (let end = mapping.length; end > 0; end -= this.slotBytes) {
      const slot = mapping.subarray(end - this.slotBytes, end);
      (slot.readUInt32LE() === 0 ? this.#free : this.left).push(slot);
    }
  }
}
