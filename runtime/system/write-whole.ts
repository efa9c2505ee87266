import { type FileHandle, open, rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { makeFolder, newNonce } from '../../core/index.js';

/** Writes a file that other processes, and a start after a power cut, see whole or not at all. No umask narrows `mode`. */
export function writeWhole(path: string, content: Uint8Array | string, mode?: number): Promise<void> {
  return fillWhole(path, (file) => file.writeFile(content), mode);
}

/** As `writeWhole`, for content that is not in memory at once. */
export async function fillWhole(path: string, fill: (file: FileHandle) => Promise<void>, mode?: number): Promise<void> {
  await makeFolder(dirname(path));
  const temporary = `${path}.${newNonce()}.tmp`;
  try {
    await using file = await open(temporary, 'wx');
    if (mode !== undefined) await file.chmod(mode);
    await fill(file);
    await file.sync();
    await rename(temporary, path);
  } finally {
    await rm(temporary, { force: true });
  }
}
