// A cell is a directory with `value.<version>` files and one empty `head.<version>` that names the current one.
// Only one contender can rename a given head, so a replacement needs no lock.
import type { Stats } from 'node:fs';
import { mkdir, readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { errorCode, ignoring, newNonce } from '../../../core/index.js';
import { malformed } from '../../../formats/index.js';
import type { CellValue } from '../backend.js';
import { syncDirectory, writeNewFile } from './durable.js';
import { unlessAbsent } from './nfs-caches.js';

const NO_BYTES = Buffer.alloc(0);
/** Each attempt fails only when another writer has just won. */
const READ_ATTEMPTS = 200;

/** Versions are `<generation>-<nonce>`. */
function generationOf(version: string): number {
  return Number.parseInt(version, 10);
}

function versionsIn(names: readonly string[], kind: 'head' | 'value'): string[] {
  return names.filter((name) => name.startsWith(`${kind}.`)).map((name) => name.slice(kind.length + 1));
}

async function listCell(directory: string): Promise<string[] | undefined> {
  try {
    return await unlessAbsent(() => readdir(directory));
  } catch (error) {
    if (errorCode(error) !== 'ENOTDIR' || !(await ignoring(['ENOTDIR'], stat(directory)))) throw error;
    throw malformed('cell', 'is a plain file, as in a bucket. Only snapyard copy turns a bucket into a folder');
  }
}

async function useCurrentValue<T>(
  directory: string,
  use: (path: string, version: string) => Promise<T>,
): Promise<T | undefined> {
  for (let attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
    const names = await listCell(directory);
    if (names === undefined) return undefined;
    // A listing that races with a rename may show both heads, or neither.
    const [version] = versionsIn(names, 'head').sort((a, b) => generationOf(b) - generationOf(a));
    const result = version && (await ignoring(['ENOENT', 'ESTALE'], use(join(directory, `value.${version}`), version)));
    if (result) return result;
  }
  throw malformed('cell', 'has no current value');
}

export function readCell(directory: string): Promise<CellValue | undefined> {
  return useCurrentValue(directory, async (path, version) => ({
    bytes: await readFile(path),
    version,
    stamp: version,
  }));
}

export function statCell(directory: string): Promise<(Stats & { stamp: string }) | undefined> {
  return useCurrentValue(directory, async (path, stamp) => Object.assign(await stat(path), { stamp }));
}

/** Fills a new directory with a cell's first value, ready to be renamed into place. */
export async function prepareCell(directory: string, bytes: Buffer): Promise<string> {
  const version = `1-${newNonce()}`;
  // NFS reports EEXIST for a mkdir that it had to send twice. Nobody else knows this name.
  await ignoring(['EEXIST'], mkdir(directory));
  await writeNewFile(join(directory, `head.${version}`), NO_BYTES, false);
  await writeNewFile(join(directory, `value.${version}`), bytes);
  await syncDirectory(directory);
  return version;
}

export async function advanceCell(
  directory: string,
  bytes: Buffer,
  from: string,
  checkWanted: () => void,
): Promise<string | undefined> {
  const version = `${generationOf(from) + 1}-${newNonce()}`;
  const [valuePath, headPath] = [join(directory, `value.${version}`), join(directory, `head.${version}`)];
  try {
    await writeNewFile(valuePath, bytes);
    await syncDirectory(directory);
    checkWanted();
    await rename(join(directory, `head.${from}`), headPath);
  } catch (error) {
    if (errorCode(error) !== 'ENOENT') throw error;
    // NFS reports ENOENT for a rename that it had to send twice.
    if (!(await ignoring(['ENOENT'], stat(headPath)))) {
      await rm(valuePath, { force: true });
      return undefined;
    }
  }
  await syncDirectory(directory);

  const values = versionsIn((await ignoring(['ENOENT'], readdir(directory))) ?? [], 'value');
  const outdated = values.filter((other) => other !== version && generationOf(other) <= generationOf(version));
  for (const other of outdated) await rm(join(directory, `value.${other}`), { force: true });
  return version;
}
