// The loops over pages that cost real time. They run in workers, or in place when they are small.
import { writeSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { asBuffer, blake3, DIGEST_BYTES, hashPages, ignoreKinds, isAllZero, PAGE_BYTES } from '../../core/index.js';
import {
  type Compression,
  type DecodableFrame,
  decodeFrame,
  decodeWithBases,
  encodeWithBases,
  FRAME_BYTES,
  type Frame,
  framePages,
  hasSlots,
  malformed,
  type StoredBase,
  slotMask,
  thinFrame,
} from '../../formats/index.js';

export interface FrameToCheck extends DecodableFrame {
  /** The pages that it must hold. */
  mask: number;
}

export interface FrameToWrite extends DecodableFrame {
  /** Triples of slot, page count and file offset. */
  writes: number[];
}

export interface FramesToCompress {
  pages: Uint8Array<ArrayBuffer>;
  pageCounts: number[];
  compression: Compression;
  /** For each frame, what to try a delta against. */
  bases?: Array<StoredBase[] | undefined> | undefined;
}

const space = Buffer.allocUnsafeSlow(FRAME_BYTES);

function decodeHolding(toCheck: FrameToCheck): Frame {
  const frame = decodeWithBases(toCheck, space);
  if (!hasSlots(frame.presentMask, toCheck.mask)) throw malformed('frame', 'lacks a page that is in use');
  return frame;
}

function unlessDamaged<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    return ignoreKinds('damaged')(error);
  }
}

export const PAGE_JOBS = {
  /** A page of zeros gets a hash of zeros. `pages` is handed back, since a worker takes it away. */
  hash({ pages }: { pages: Uint8Array }): { pages: Uint8Array; hashes: Uint8Array } {
    const bytes = asBuffer(pages);
    const hashes = Buffer.alloc((bytes.length / PAGE_BYTES) * DIGEST_BYTES);
    const isZeros = (page: number): boolean => isAllZero(bytes, page * PAGE_BYTES, (page + 1) * PAGE_BYTES);
    for (let first = 0, end = 0; first * PAGE_BYTES < bytes.length; first = ++end) {
      while (end * PAGE_BYTES < bytes.length && !isZeros(end)) end++;
      if (end === first) continue;
      hashPages(
        bytes.subarray(first * PAGE_BYTES, end * PAGE_BYTES),
        hashes.subarray(first * DIGEST_BYTES, end * DIGEST_BYTES),
      );
    }
    return { pages, hashes };
  },

  /** Each frame has `FRAME_BYTES` of `pages` to itself. `pages` is handed back. */
  compress({ pages, pageCounts, compression, bases }: FramesToCompress): {
    pages: Uint8Array<ArrayBuffer>;
    stored: Uint8Array[];
    checksums: number[];
  } {
    const stored = pageCounts.map((count, frame) => {
      const own = asBuffer(pages).subarray(frame * FRAME_BYTES, frame * FRAME_BYTES + count * PAGE_BYTES);
      // A whole frame stores none of its hashes.
      const hashes = Buffer.alloc(count * DIGEST_BYTES);
      const whole = { presentMask: slotMask(0, count), hashes, pages: own };
      return (
        unlessDamaged(() => encodeWithBases(whole, compression, bases?.[frame])) ?? encodeWithBases(whole, compression)
      );
    });
    return { pages, stored, checksums: stored.map((frame) => crc32(frame)) };
  },

  /** Verifies a frame that is no delta, and gives its pages. */
  decode({ stored, digest }: { stored: Uint8Array; digest: string }): {
    presentMask: number;
    hashes: Uint8Array;
    pages: Uint8Array;
  } {
    return decodeFrame(asBuffer(stored), digest);
  },

  /** Verifies frames, and gives the hashes of each one's pages, or null where it is damaged. */
  verify({ frames }: { frames: FrameToCheck[] }): { hashes: Array<Uint8Array | null> } {
    return { hashes: frames.map((frame) => unlessDamaged(() => decodeHolding(frame).hashes) ?? null) };
  },

  /** Verifies frames, and stores each again with only the pages of its mask. A delta may stop being one. */
  thin({ frames }: { frames: FrameToCheck[] }): { frames: Array<{ stored: Uint8Array; hashes: Uint8Array }> } {
    const thinned = frames.map((toThin) => {
      const [frame, { stored, storedBases, mask }] = [decodeHolding(toThin), toThin];
      return {
        stored: frame.presentMask === mask ? stored : encodeWithBases(thinFrame(frame, mask), 'small', storedBases),
        hashes: frame.hashes,
      };
    });
    return { frames: thinned };
  },

  /** Verifies frames and writes their pages to an open file. */
  write({ fd, frames }: { fd: number; frames: FrameToWrite[] }): object {
    for (const { writes, ...decodable } of frames) {
      const frame = decodeWithBases(decodable, space);
      for (let at = 0; at < writes.length; at += 3) {
        const [slot = 0, count = 0, offset = 0] = writes.slice(at, at + 3);
        const bytes = framePages(frame, slot, count);
        for (let done = 0; done < bytes.length; )
          done += writeSync(fd, bytes, done, bytes.length - done, offset + done);
      }
    }
    return {};
  },
};

export type JobName = keyof typeof PAGE_JOBS;
export type JobInput<Name extends JobName> = Parameters<(typeof PAGE_JOBS)[Name]>[0];
export type JobOutput<Name extends JobName> = ReturnType<(typeof PAGE_JOBS)[Name]>;

export function runJobHere<Name extends JobName>(name: Name, input: JobInput<Name>): JobOutput<Name> {
  const jobs: { [Each in JobName]: (input: JobInput<Each>) => JobOutput<Each> } = PAGE_JOBS;
  return jobs[name](input);
}

export function loadNativeLibraries(): void {
  const pages = Buffer.alloc(PAGE_BYTES);
  blake3(hashPages(pages));
  PAGE_JOBS.compress({ pages, pageCounts: [1], compression: 'fast' });
}
