// The features that KVM offers its guests, as CPUID bits. Unlike the flags of /proc/cpuinfo, they mean the same on every kernel.
import { closeSync, openSync } from 'node:fs';
import { systemCall } from '../../core/index.js';
import { whyKvmIsClosed } from './host-cpu.js';

const KVM_GET_SUPPORTED_CPUID = 0xc008ae05;
const [MAX_ENTRIES, HEADER_BYTES, ENTRY_BYTES, FIRST_REGISTER_OFFSET] = [256, 8, 40, 12];
const REGISTERS = ['eax', 'ebx', 'ecx', 'edx'];
/** The registers that hold only feature bits, by leaf and subleaf. */
const FEATURE_WORDS: Record<string, string[]> = {
  '1.0': ['ecx', 'edx'],
  '7.0': ['ebx', 'ecx', 'edx'],
  '7.1': ['eax', 'edx'],
  '7.2': ['edx'],
  'd.0': ['eax'],
  'd.1': ['eax', 'ecx'],
  '80000001.0': ['ecx', 'edx'],
  '80000007.0': ['edx'],
  '80000008.0': ['ebx'],
  '80000021.0': ['eax'],
};

const ioctl = systemCall<[fd: number, request: number, table: Buffer]>('int ioctl(int, unsigned long, void *)');

/** Words such as `7.0.ebx=d19f4fbb`, all in hex, with spaces between them. */
export function kvmCpuFeatures(): { cpuFeatures?: string } {
  if (whyKvmIsClosed()) return {};
  const table = Buffer.alloc(HEADER_BYTES + MAX_ENTRIES * ENTRY_BYTES);
  table.writeUInt32LE(MAX_ENTRIES);
  const fd = openSync('/dev/kvm', 'r+');
  try {
    ioctl(fd, KVM_GET_SUPPORTED_CPUID, table);
  } finally {
    closeSync(fd);
  }
  const words = Array.from({ length: table.readUInt32LE() }, (_, index) => {
    const hex = (offset: number): string =>
      table.readUInt32LE(HEADER_BYTES + index * ENTRY_BYTES + offset).toString(16);
    const leaf = `${hex(0)}.${hex(4)}`;
    return (FEATURE_WORDS[leaf] ?? []).map(
      (name) => `${leaf}.${name}=${hex(FIRST_REGISTER_OFFSET + 4 * REGISTERS.indexOf(name))}`,
    );
  });
  return { cpuFeatures: words.flat().join(' ') };
}

function bitsByWord(features: string): Map<string, number> {
  const words = features.matchAll(/(?<![^ ])([\w.]{1,24})=([0-9a-f]{1,8})/g);
  return new Map(Array.from(words, ([, word = '', bits = '']) => [word, Number.parseInt(bits, 16)]));
}

/** The bits of `needed` that `offered` lacks, in the same form. */
export function missingFeatures(needed: string, offered: string): string[] {
  if (needed === offered) return [];
  const ours = bitsByWord(offered);
  return [...bitsByWord(needed)].flatMap(([word, bits]) => {
    const missing = (bits & ~(ours.get(word) ?? 0)) >>> 0;
    return missing === 0 ? [] : [`${word}=${missing.toString(16)}`];
  });
}
