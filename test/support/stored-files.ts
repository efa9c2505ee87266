import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** The files under a folder, by their relative path. */
export function filesUnder(folder: string) {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' })
    .filter((path) => statSync(join(folder, path)).isFile())
    .sort();
}

export function bytesUnder(folder: string) {
  return filesUnder(folder).reduce((sum, path) => sum + statSync(join(folder, path)).size, 0);
}

/** A negative offset counts from the end. Flipping it again undoes it. */
export function flipBit(path: string, offset: number) {
  const bytes = readFileSync(path);
  bytes[(offset + bytes.length) % bytes.length] ^= 0x10;
  writeFileSync(path, bytes);
}
