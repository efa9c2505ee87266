// Node's recursive mkdir never returns where a folder exists and still answers ENOENT, as /proc does.
import { mkdirSync, statSync } from 'node:fs';
import { mkdir, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { badInput, errorCode } from './errors.js';

/** Makes a folder and its missing parents. Gives the topmost one that it had to make. */
export async function makeFolder(path: string, mode?: number): Promise<string | undefined> {
  const folder = resolve(path);
  let firstMade: string | undefined;
  for (let hasParent = false; ; hasParent = true) {
    try {
      await mkdir(folder, mode);
      return firstMade ?? folder;
    } catch (error) {
      if (errorCode(error) === 'ENOENT' && !hasParent) firstMade = await makeFolder(dirname(folder), mode);
      else if ((await stat(folder).catch(() => undefined))?.isDirectory()) return firstMade;
      else throw explain(folder, error);
    }
  }
}

export function makeFolderSync(path: string, mode?: number): void {
  const folder = resolve(path);
  for (let hasParent = false; ; hasParent = true) {
    try {
      mkdirSync(folder, mode);
      return;
    } catch (error) {
      if (errorCode(error) === 'ENOENT' && !hasParent) makeFolderSync(dirname(folder), mode);
      else if (errorCode(error) === 'EEXIST' && statSync(folder, { throwIfNoEntry: false })?.isDirectory()) return;
      else throw explain(folder, error);
    }
  }
}

function explain(folder: string, error: unknown): unknown {
  if (!['ENOENT', 'ENOTDIR', 'EEXIST'].includes(errorCode(error) ?? '')) return error;
  return badInput('bad-folder', `No folder can be made at ${folder}.`, 'Choose a path in an ordinary folder.', error);
}
