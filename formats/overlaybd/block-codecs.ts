import { lazyPackage } from '../../core/index.js';

const lz4 = lazyPackage<typeof import('lz4-napi')>('lz4-napi');
const zstd = lazyPackage<typeof import('zstd-napi/binding.js')>('zstd-napi/binding.js');

export type BlockCompression = 'lz4' | 'zstd';

export interface BlockCodec {
  compress(block: Buffer): Buffer;
  /** Returns the count of bytes written. Throws when they would not fit in `target`. */
  decompress(compressed: Buffer, target: Buffer): number;
}

// The library puts the original length before each raw block; ZFile does not.
const LZ4_PREFIX_BYTES = 4;
const ZSTD_LEVEL = 3;

function lz4Codec(): BlockCodec {
  let prefixed = Buffer.alloc(0);
  return {
    compress: (block) => lz4().compressSync(block).subarray(LZ4_PREFIX_BYTES),
    decompress(compressed, target): number {
      const length = LZ4_PREFIX_BYTES + compressed.length;
      if (prefixed.length < length) prefixed = Buffer.alloc(length);
      prefixed.writeUInt32LE(target.length);
      compressed.copy(prefixed, LZ4_PREFIX_BYTES);
      return lz4().uncompressSync(prefixed.subarray(0, length)).copy(target);
    },
  };
}

function zstdCodec(): BlockCodec {
  const [compressor, decompressor] = [new (zstd().CCtx)(), new (zstd().DCtx)()];
  return {
    compress(block): Buffer {
      const compressed = Buffer.allocUnsafe(zstd().compressBound(block.length));
      return compressed.subarray(0, compressor.compress(compressed, block, ZSTD_LEVEL));
    },
    decompress: (compressed, target) => decompressor.decompress(target, compressed),
  };
}

export function blockCodec(compression: BlockCompression): BlockCodec {
  return compression === 'lz4' ? lz4Codec() : zstdCodec();
}
