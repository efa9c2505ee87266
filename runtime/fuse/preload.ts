import { open } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type ByteRange, MiB, systemCall } from '../../core/index.js';

const fadvise = systemCall<[fd: number, offset: number, length: number, advice: number]>(
  'int posix_fadvise(int, int64_t, int64_t, int)',
);
const POSIX_FADV_WILLNEED = 3;
/** The kernel cuts longer advice short. It also bounds how long the event loop is held. */
const STEP_BYTES = MiB;

/** Has the kernel read ranges of a mounted file into its page cache, without waiting for them. */
export async function preload(path: string, ranges: readonly ByteRange[], signal: AbortSignal): Promise<void> {
  if (ranges.length === 0) return;
  const file = await open(path, 'r');
  try {
    let bytesThisTurn = 0;
    for (const { offset, length } of ranges) {
      for (let done = 0; done < length && !signal.aborted; done += STEP_BYTES) {
        const step = Math.min(STEP_BYTES, length - done);
        fadvise(file.fd, offset + done, step, POSIX_FADV_WILLNEED);
        bytesThisTurn += step;
        if (bytesThisTurn < STEP_BYTES) continue;
        bytesThisTurn = 0;
        await nextTurn();
      }
    }
  } finally {
    await file.close();
  }
}
