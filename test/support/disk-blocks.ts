import { lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

/** As `du` counts, while the files may be changing. */
export function bytesInUse(path: string): number {
  const entry = lstatSync(path, { throwIfNoEntry: false });
  if (!entry) return 0;
  let names: string[] = [];
  try {
    // Newest first: a file is then never counted together with one that was evicted to make room for it.
    if (entry.isDirectory()) names = readdirSync(path).sort((a, b) => Number.parseInt(b, 10) - Number.parseInt(a, 10));
  } catch {}
  return names.reduce((sum, name) => sum + bytesInUse(join(path, name)), entry.blocks * 512);
}
