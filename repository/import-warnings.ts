import { log } from '../core/index.js';
import type { PartSource } from './commit/part-source.js';

/** Formats that hold a disk and are not one, by their first bytes as hex. */
const WRAPPERS = [
  ['514649fb', 'qcow2'],
  ['4b444d56', 'VMDK'],
  ['7668647866696c65', 'VHDX'],
  ['1f8b08', 'gzip'],
  ['28b52ffd', 'zstd'],
  ['fd377a585a00', 'xz'],
] as const;

/** Any bytes may be stored, so what is likely a mistake is only pointed out. */
export async function warnOfMistake(part: string, path: string, source: PartSource): Promise<void> {
  if (part === 'disk') {
    const head = Buffer.alloc(Math.min(8, source.size));
    await source.read(head, 0);
    const wrapper = WRAPPERS.find(([magic]) => head.toString('hex').startsWith(magic))?.[1];
    if (wrapper)
      log.warn(`${path} looks like ${wrapper}, and is stored as it is. A VM needs a raw disk: convert it first.`);
  }
  if (!source.isDiff) return;
  for await (const { length } of source.ranges()) {
    if (length < source.size) return;
    log.warn(
      `${path} has no holes, so it replaces all of the parent's ${part}. Copying a diff can fill its holes with zeros.`,
    );
  }
}
