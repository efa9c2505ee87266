import { asBuffer } from './bytes.js';
import { lazyPackage } from './lazy-package.js';

// The package's own loader takes 10 ms, to tell glibc from musl by a report on the whole process.
const blakeHash = lazyPackage<typeof import('@napi-rs/blake-hash')>(
  '@napi-rs/blake-hash',
  `@napi-rs/blake-hash-${process.platform}-${process.arch}-gnu`,
);

export const DIGEST_BYTES = 32;

export function blake3(bytes: Uint8Array): Buffer {
  return blakeHash().blake3(Buffer.isBuffer(bytes) ? bytes : asBuffer(bytes));
}

/** Digests are passed around as lower-case hex, which compares with `===` and keys a Map. */
export function blake3Hex(bytes: Uint8Array): string {
  return blake3(bytes).toString('hex');
}
