import { constants } from 'node:fs';
import type { KernelModule } from './modules.js';

const HEADER_BYTES = 110;

interface Entry {
  name: string;
  mode: number;
  content?: Buffer;
  device?: [major: number, minor: number];
}

function padding(length: number): Buffer {
  return Buffer.alloc(-length & 3);
}

function encodeEntry({ name, mode, content = Buffer.alloc(0), device = [0, 0] }: Entry, index: number): Buffer[] {
  const [inode, owner, group, links, modified, checksum] = [index + 1, 0, 0, 1, 0, 0];
  const fields = [
    inode,
    mode,
    owner,
    group,
    links,
    modified,
    content.length,
    0,
    0,
    ...device,
    name.length + 1,
    checksum,
  ];
  const header = Buffer.from(`070701${fields.map((field) => field.toString(16).padStart(8, '0')).join('')}${name}\0`);
  return [header, padding(header.length), content, padding(content.length)];
}

/** A newc cpio archive whose bytes depend only on its input. The agent loads /modules in name order. */
export function buildInitrd(agent: Buffer, modules: readonly KernelModule[]): Buffer {
  const { S_IFCHR, S_IFDIR, S_IFREG } = constants;
  const entries: Entry[] = [
    { name: 'dev', mode: S_IFDIR | 0o755 },
    { name: 'dev/console', mode: S_IFCHR | 0o600, device: [5, 1] },
    { name: 'modules', mode: S_IFDIR | 0o755 },
    ...modules.map(({ name, bytes }, index) => ({
      name: `modules/${String(index).padStart(2, '0')}-${name}.ko`,
      mode: S_IFREG | 0o644,
      content: bytes,
    })),
    { name: 'init', mode: S_IFREG | 0o755, content: agent },
    { name: 'TRAILER!!!', mode: 0 },
  ];
  return Buffer.concat(entries.flatMap(encodeEntry));
}

/** The modules in what `buildInitrd` has made, in any release. */
export function modulesOfInitrd(initrd: Buffer): KernelModule[] {
  const modules: KernelModule[] = [];
  const aligned = (offset: number): number => offset + padding(offset).length;
  for (let at = 0; at + HEADER_BYTES <= initrd.length; ) {
    const field = (index: number): number =>
      Number(`0x${initrd.toString('latin1', at + 6 + 8 * index, at + 14 + 8 * index)}`);
    const [contentBytes, nameEnd] = [field(6), at + HEADER_BYTES + field(11)];
    const name = /^modules\/\d+-(.+)\.ko\0$/.exec(initrd.toString('latin1', at + HEADER_BYTES, nameEnd))?.[1];
    if (name) modules.push({ name, bytes: initrd.subarray(aligned(nameEnd), aligned(nameEnd) + contentBytes) });
    at = aligned(aligned(nameEnd) + contentBytes);
  }
  return modules;
}
