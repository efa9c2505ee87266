import { badInput, errorMessage, SnapyardError } from '../../core/index.js';
import { decompress } from './decompress.js';

// Offsets in a bzImage's header, from the Linux x86 boot protocol.
const SETUP_SECTORS = 0x1f1;
const HEADER_MAGIC = 0x202;
const PAYLOAD_OFFSET = 0x248;
const PAYLOAD_LENGTH = 0x24c;
const ELF_X86_64 = 62;

export function badKernel(path: string, reason: string): SnapyardError {
  return badInput(
    'bad-kernel',
    `${path} cannot be the guest kernel: ${reason}.`,
    'Give --kernel an x86-64 Linux vmlinuz or vmlinux, or leave it out to use the distribution’s.',
  );
}

function isElf(image: Buffer): boolean {
  return image.length > 64 && image.toString('latin1', 0, 4) === '\x7fELF' && image.readUInt16LE(18) === ELF_X86_64;
}

/** The ELF kernel inside a bzImage, or the same buffer when it is one already. Both VMMs boot that form. */
export async function unpackKernel(image: Buffer, path: string): Promise<Buffer> {
  if (isElf(image)) return image;
  if (image.length < PAYLOAD_LENGTH + 4 || image.toString('latin1', HEADER_MAGIC, HEADER_MAGIC + 4) !== 'HdrS') {
    throw badKernel(path, 'it is neither a bzImage nor an x86-64 ELF file');
  }
  const start = ((image.readUInt8(SETUP_SECTORS) || 4) + 1) * 512 + image.readUInt32LE(PAYLOAD_OFFSET);
  const end = start + image.readUInt32LE(PAYLOAD_LENGTH);
  if (end > image.length || end - start < 8) throw badKernel(path, 'it is cut off');
  // The unpacked size ends the payload. Only gzip has it as part of its own format.
  const isGzip = image.readUInt16BE(start) === 0x1f8b;
  const elf = await decompress(image.subarray(start, isGzip ? end : end - 4)).catch((error: unknown) => {
    throw error instanceof SnapyardError ? error : badKernel(path, `it is damaged (${errorMessage(error).trim()})`);
  });
  if (elf === undefined) throw badKernel(path, 'it is packed with none of gzip, LZ4, xz and zstd');
  if (elf.length !== image.readUInt32LE(end - 4)) throw badKernel(path, 'it is damaged');
  if (!isElf(elf)) throw badKernel(path, 'it is not for x86-64');
  return elf;
}

/** What `uname -r` says under this kernel, which names the folder of its modules. */
export function kernelRelease(elf: Buffer, path: string): string {
  const banner = 'Linux version ';
  for (let at = elf.indexOf(banner); at >= 0; at = elf.indexOf(banner, at + 1)) {
    const release = /^\d[\w.+~-]*(?= )/.exec(elf.toString('latin1', at + banner.length, at + 100));
    if (release) return release[0];
  }
  throw badKernel(path, 'it is not Linux');
}
