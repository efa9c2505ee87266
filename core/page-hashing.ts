import { blake3, DIGEST_BYTES } from './digest.js';
import { errorMessage, isOutOfDescriptors } from './errors.js';
import { lazyPackage } from './lazy-package.js';
import { log } from './log.js';
import { packagePath } from './package-paths.js';
import { PAGE_BYTES } from './units.js';

type PageHasher = (pages: Buffer, hashes: Buffer) => void;

const addon = lazyPackage<Record<string, PageHasher>>(packagePath('dist/page-hasher.node'));
let fastest: PageHasher | undefined;

/** The hashers of `page-hasher/` that this CPU can run, fastest first. Only x86-64 Linux has any. */
export function vectorHashers(): Record<string, PageHasher> {
  try {
    return process.platform === 'linux' && process.arch === 'x64' ? addon() : {};
  } catch (error) {
    if (isOutOfDescriptors(error)) throw error;
    log.debug('Pages are hashed one by one.', { reason: errorMessage(error) });
    return {};
  }
}

export function hashOneByOne(pages: Buffer, hashes: Buffer): void {
  for (let page = 0; page * PAGE_BYTES < pages.length; page++) {
    hashes.set(blake3(pages.subarray(page * PAGE_BYTES, (page + 1) * PAGE_BYTES)), page * DIGEST_BYTES);
  }
}

/** The BLAKE3 hash of each page, in `hashes` if that is given. */
export function hashPages(
  pages: Buffer,
  hashes: Buffer = Buffer.allocUnsafe((pages.length / PAGE_BYTES) * DIGEST_BYTES),
): Buffer {
  fastest ??= Object.values(vectorHashers())[0] ?? hashOneByOne;
  fastest(pages, hashes);
  return hashes;
}
