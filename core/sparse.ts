import type { ByteRange } from './bytes.js';
import { errorCode } from './errors.js';
import { systemCall } from './syscalls.js';

const lseek = systemCall<[fd: number, offset: number, whence: number]>('int64_t lseek(int, int64_t, int)');
const [SEEK_DATA, SEEK_HOLE] = process.platform === 'darwin' ? [4, 3] : [3, 4];

/** The ranges of a file that are not holes, in order. It moves the descriptor's own position. */
export function* dataRanges(fd: number, sizeBytes: number): Generator<ByteRange> {
  for (let position = 0; position < sizeBytes; ) {
    let offset: number;
    try {
      offset = lseek(fd, position, SEEK_DATA);
    } catch (error) {
      if (errorCode(error) === 'ENXIO') return;
      if (errorCode(error) !== 'EINVAL') throw error;
      // Block devices and some file systems cannot tell where their holes are.
      yield { offset: position, length: sizeBytes - position };
      return;
    }
    if (offset >= sizeBytes) return;
    position = Math.min(sizeBytes, lseek(fd, offset, SEEK_HOLE));
    yield { offset, length: position - offset };
  }
}
