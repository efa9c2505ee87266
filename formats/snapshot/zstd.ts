import type { CCtx, DCtx } from 'zstd-napi/binding.js';
import { lazyPackage } from '../../core/index.js';

const binding = lazyPackage<typeof import('zstd-napi/binding.js')>('zstd-napi/binding.js');

/** On 64 KiB of a Debian disk, `fast` is 3.5 times as quick as `small` and 5% larger. */
const PARAMETERS = {
  fast: { compressionLevel: 3, minMatch: 4 },
  small: { compressionLevel: 7, minMatch: 0 },
} as const;

export type Compression = keyof typeof PARAMETERS;

const compressors: Partial<Record<Compression, CCtx>> = {};
let decompressor: DCtx | undefined;
let scratch = Buffer.alloc(0);

function newCompressor(compression: Compression): CCtx {
  const { CCtx, CParameter } = binding();
  const compressor = new CCtx();
  compressor.setParameter(CParameter.compressionLevel, PARAMETERS[compression].compressionLevel);
  compressor.setParameter(CParameter.minMatch, PARAMETERS[compression].minMatch);
  return compressor;
}

/** The result is valid until the next call: copy it to keep it. */
export function zstdCompress(bytes: Uint8Array, compression: Compression, dictionary?: Uint8Array): Buffer {
  compressors[compression] ??= newCompressor(compression);
  const compressor = compressors[compression];
  const bound = binding().compressBound(bytes.length);
  if (scratch.length < bound) scratch = Buffer.allocUnsafeSlow(bound);
  const length = dictionary
    ? compressor.compressUsingDict(scratch, bytes, dictionary, PARAMETERS[compression].compressionLevel)
    : compressor.compress2(scratch, bytes);
  return scratch.subarray(0, length);
}

/** False unless `compressed` fills `target` exactly. */
export function zstdDecompressInto(target: Uint8Array, compressed: Uint8Array, dictionary?: Uint8Array): boolean {
  decompressor ??= new (binding().DCtx)();
  try {
    const length = dictionary
      ? decompressor.decompressUsingDict(target, compressed, dictionary)
      : decompressor.decompress(target, compressed);
    return length === target.length;
  } catch {
    return false;
  }
}
