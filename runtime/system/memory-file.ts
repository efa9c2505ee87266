import { koffi, systemCall } from '../../core/index.js';

const MFD_CLOEXEC = 1;
const [PROT_READ, PROT_WRITE, MAP_SHARED] = [1, 2, 1];

const create = systemCall<[name: string, flags: number]>('int memfd_create(const char *, uint32_t)');
const map = systemCall<[hint: 0, length: number, protection: number, flags: number, fd: number, offset: number]>(
  'intptr_t mmap(intptr_t, size_t, int, int, int, int64_t)',
);
const unmap = systemCall<[address: bigint, length: number]>('int munmap(uintptr_t, size_t)');

/** Our descriptor, and the path by which a child opens the file for as long as that is open. */
export interface MemoryFile {
  fd: number;
  path: string;
}

/** An empty file with no name, which takes no space on any disk and goes with the last process that has it. */
export function createMemoryFile(name: string): MemoryFile {
  const fd = create(name, MFD_CLOEXEC);
  return { fd, path: `/proc/${process.pid}/fd/${fd}` };
}

export function mapShared(fd: number, offset: number, length: number, access: 'read' | 'write' = 'write'): Buffer {
  const address = map(0, length, access === 'read' ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
  return Buffer.from(koffi().view(BigInt(address), length));
}

/** Any later use of the buffer ends the process. */
export function unmapShared(mapping: Buffer): void {
  unmap(koffi().address(mapping), mapping.length);
}
