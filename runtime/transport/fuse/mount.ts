import { open, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type ByteRange, entryPoint, ignoring, KiB, MiB, type Settings, systemCall } from '../../../core/index.js';
import { BlockClient } from '../../block/client.js';
import { inBatches } from '../../system/write-ranges.js';
import { unmountDevice } from './device.js';
import type { MountOptions } from './session.js';

const fadvise = systemCall<[fd: number, offset: number, length: number, advice: number]>(
  'int posix_fadvise(int, int64_t, int64_t, int)',
);
const POSIX_FADV_WILLNEED = 3;
/** Bounds how long the event loop is held. */
const BYTES_PER_TURN = MiB;
/** On a FUSE file, all but the newest kernels drop the rest of longer advice without a word. */
const ALWAYS_HEEDED_BYTES = 128 * KiB;

/** Advice that covers a range on any kernel. One that heeds all of the first makes one read of it, and finds the rest cached. */
export function* adviceFor({ offset, length }: ByteRange): Generator<ByteRange> {
  for (let done = 0; done < length; done += ALWAYS_HEEDED_BYTES) yield { offset: offset + done, length: length - done };
}

/** A FUSE mount, as its owner sees it. */
export class Mount extends BlockClient {
  constructor(settings: Settings, options: MountOptions) {
    super(entryPoint('mount.process'), options.directory, settings, options);
  }

  pathOf(name: string): string {
    return join(this.directory, name);
  }

  async preload(name: string, ranges: readonly ByteRange[], signal?: AbortSignal): Promise<void> {
    if (ranges.length === 0) return;
    await using file = await open(this.pathOf(name), 'r');
    for (const batch of inBatches(ranges, BYTES_PER_TURN)) {
      if (signal?.aborted) return;
      for (const range of batch) {
        for (const { offset, length } of adviceFor(range)) fadvise(file.fd, offset, length, POSIX_FADV_WILLNEED);
      }
      await nextTurn();
    }
  }

  protected async forget(name: string): Promise<void> {
    // The kernel may never have known the file.
    await ignoring(['ENOENT', 'ESTALE'], unlink(this.pathOf(name)));
  }

  protected detach(): void {
    unmountDevice(this.directory);
  }
}
