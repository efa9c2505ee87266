import type { CCtx, DCtx } from 'zstd-napi/binding.js';
import { lazyPackage } from '../../core/index.js';

const binding = lazyPackage<typeof import('zstd-napi/binding.js')>('zstd-napi/binding.js');

let compressor: CCtx | undefined;
let decompressor: DCtx | undefined;
let scratch = Buffer.alloc(0);

/** The result is valid until the next call: copy it to keep it. */
export function zstdCompress(bytes: Uint8Array, level: number): Buffer {
  compressor ??= new (binding().CCtx)();
  const bound = binding().compressBound(bytes.length);
  if (scratch.length < bound) scratch = Buffer.allocUnsafeSlow(bound);
  return scratch.subarray(0, compressor.compress(scratch, bytes, level));
}

/** False unless `compressed` fills `target` exactly. */
export function zstdDecompressInto(target: Uint8Array, compressed: Uint8Array): boolean {
  decompressor ??= new (binding().DCtx)();
  try {
    return decompressor.decompress(target, compressed) === target.length;
  } catch {
    return false;
  }
}
