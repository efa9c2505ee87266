import { closeSync, fstatSync, ftruncateSync, readFileSync, readSync, writeSync } from 'node:fs';
import { truncate, writeFile } from 'node:fs/promises';
import { type ByteRange, dataRanges, MiB, PAGE_BYTES, unavailable } from '../../../core/index.js';
import { createSparseFile, WRITE_BATCH_BYTES, writeRanges } from '../../system/write-ranges.js';
import type { CaptureOptions } from '../driver.js';

/** Firecracker's own bound on a state file. */
export const MAX_STATE_BYTES = 10_000_000;

/** A file in memory: our descriptor, and the path by which Firecracker opens it. */
export interface StagedFile {
  fd: number;
  path: string;
}

/**
 * Firecracker writes and syncs a snapshot while the guest is stopped, so it writes to memory, and the
 * files are copied out afterwards. Each diff clears its record of dirty pages. The staged diff is therefore
 * kept until a copy has succeeded, and Firecracker writes the next one over it.
 */
export class DiffStaging {
  #copying: Promise<unknown> = Promise.resolve();
  #isClosed = false;

  constructor(
    readonly state: StagedFile,
    readonly memory: StagedFile,
    readonly memoryBytes: number,
  ) {}

  /** A diff has no index but its holes, and huge pages would turn unchanged memory into zeros. */
  checkHoles(): void {
    const { fd } = this.memory;
    ftruncateSync(fd, 4 * MiB);
    writeSync(fd, Buffer.alloc(PAGE_BYTES), 0, PAGE_BYTES, PAGE_BYTES);
    const [range] = dataRanges(fd, 4 * MiB);
    ftruncateSync(fd, 0);
    if (range?.offset === PAGE_BYTES && range.length === PAGE_BYTES) return;
    throw unavailable(
      'huge-shared-memory',
      'Shared memory on this host uses huge pages, in which Firecracker’s diff snapshots cannot be read.',
      'Write never or advise to /sys/kernel/mm/transparent_hugepage/shmem_enabled.',
    );
  }

  copyOut(options: CaptureOptions): Promise<ByteRange[]> {
    const copying = this.#copy(options);
    this.#copying = copying.catch(() => {});
    return copying;
  }

  async #copy({ stateFile, memoryFile }: CaptureOptions): Promise<ByteRange[]> {
    if (this.#isClosed)
      throw unavailable('vmm-failed', 'Firecracker ended during a capture.', 'Restore the last snapshot.');
    if (fstatSync(this.state.fd).size > MAX_STATE_BYTES || fstatSync(this.memory.fd).size !== this.memoryBytes) {
      throw unavailable('vmm-failed', 'Firecracker wrote a snapshot of the wrong size.', 'Remove the sandbox.');
    }
    await writeFile(stateFile, readFileSync(`/proc/self/fd/${this.state.fd}`), { mode: 0o600 });
    const ranges = [...dataRanges(this.memory.fd, this.memoryBytes)];
    const buffer = Buffer.allocUnsafe(WRITE_BATCH_BYTES);
    await createSparseFile(memoryFile, this.memoryBytes);
    await writeRanges(memoryFile, ranges, ({ offset, length }) =>
      buffer.subarray(0, readSync(this.memory.fd, buffer, 0, length, offset)),
    );
    await truncate(`/proc/self/fd/${this.memory.fd}`);
    return ranges;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#copying;
    closeSync(this.state.fd);
    closeSync(this.memory.fd);
  }
}
