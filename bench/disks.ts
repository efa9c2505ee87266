import { randomBytes, randomInt } from 'node:crypto';
import { closeSync, fstatSync, openSync, writeSync } from 'node:fs';
import { PAGE_BYTES } from '../core/index.js';
import { runTimed } from './measure.js';

export const CORPUS = ['base', 'python', 'git', 'numpy'];

export async function copySparse(from: string, to: string): Promise<void> {
  await runTimed('cp', ['--sparse=always', from, to]);
}

/** Turns pages at random places of a file into random bytes. */
export function scatterPages(path: string, count: number): void {
  const fd = openSync(path, 'r+');
  const pages = fstatSync(fd).size / PAGE_BYTES;
  for (let done = 0; done < count; done++)
    writeSync(fd, randomBytes(PAGE_BYTES), 0, PAGE_BYTES, randomInt(pages) * PAGE_BYTES);
  closeSync(fd);
}

/** The sum of the lengths of all files under a folder. */
export async function storedBytes(folder: string): Promise<number> {
  const { stdout } = await runTimed('find', [folder, '-type', 'f', '-printf', '%s\\n']);
  return stdout.split('\n').reduce((sum, size) => sum + Number(size), 0);
}
