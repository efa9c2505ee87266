import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { gunzipSync } from 'node:zlib';
import { findProgram, lazyPackage, MiB, unavailable } from '../../core/index.js';

const lz4 = lazyPackage<typeof import('lz4-napi')>('lz4-napi');

/** Above any real kernel or module, packed or not. */
export const MAX_KERNEL_BYTES = 1024 * MiB;
const LZ4_LEGACY_BLOCK_BYTES = 8 * MiB;

/** Unpacks what kernels and modules are packed with. Gives undefined for anything else. */
export async function decompress(packed: Buffer): Promise<Buffer | undefined> {
  const magic = packed.toString('hex', 0, 4);
  if (magic.startsWith('1f8b')) return gunzipSync(packed, { maxOutputLength: MAX_KERNEL_BYTES });
  if (magic === '02214c18') return decompressLegacyLz4(packed);
  if (magic === 'fd377a58') return decompressWith('xz', 'xz-utils', packed);
  if (magic === '28b52ffd') return decompressWith('zstd', 'zstd', packed);
  return undefined;
}

function decompressLegacyLz4(packed: Buffer): Buffer {
  const blocks: Buffer[] = [];
  for (let offset = 4; offset < packed.length; ) {
    if (blocks.length * LZ4_LEGACY_BLOCK_BYTES >= MAX_KERNEL_BYTES) throw new Error('it unpacks to too many bytes');
    const end = offset + 4 + packed.readUInt32LE(offset);
    // The library wants the room for the output where the frame has the length of the input.
    const block = Buffer.from(packed.subarray(offset, end));
    block.writeUInt32LE(LZ4_LEGACY_BLOCK_BYTES);
    blocks.push(lz4().uncompressSync(block));
    offset = end;
  }
  return Buffer.concat(blocks);
}

async function decompressWith(program: string, debianPackage: string, packed: Buffer): Promise<Buffer> {
  const path = findProgram(program);
  if (path === undefined) {
    const hint = `Install it: apt-get install ${debianPackage}`;
    throw unavailable('missing-program', `Unpacking the guest kernel needs ${program}.`, hint);
  }
  const running = promisify(execFile)(path, ['-dc'], { encoding: 'buffer', maxBuffer: MAX_KERNEL_BYTES });
  running.child.stdin?.on('error', () => {}).end(packed);
  return (await running).stdout;
}
