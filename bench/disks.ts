import { randomBytes, randomInt } from 'node:crypto';
import { closeSync, fstatSync, openSync, writeSync } from 'node:fs';
import { DIGEST_BYTES, loadSettings, PAGE_BYTES } from '../core/index.js';
import { framePieces } from '../formats/index.js';
import { BUILD_CACHE_PREFIX, fetchSegment, listRefs, openRepository, partOf } from '../repository/index.js';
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

/** What a folder repository stores besides its layers' file data, which is their frames and those pages' hashes. */
export async function bytesBesidesFileData(repo: string): Promise<number> {
  await using repository = await openRepository(loadSettings({ repo }, {}));
  const frameBytes = new Map<string, number>();
  const pages = new Set<string>();
  for await (const { record } of listRefs(repository, { name: `${BUILD_CACHE_PREFIX}layer` })) {
    for (const ref of partOf(record, 'disk').segments) {
      const { packs, runs } = await fetchSegment(repository, ref);
      const tables = new Map(
        await Promise.all(packs.map(async (pack) => [pack.id, await repository.packs.freshTable(pack)] as const)),
      );
      for (const { pack, frame, slot, count } of framePieces(runs)) {
        frameBytes.set(`${pack.id} ${frame}`, tables.get(pack.id)?.frames[frame]?.length ?? 0);
        for (let page = slot; page < slot + count; page++) pages.add(`${pack.id} ${frame} ${page}`);
      }
    }
  }
  const dataBytes = [...frameBytes.values()].reduce((sum, bytes) => sum + bytes, pages.size * DIGEST_BYTES);
  return (await storedBytes(repo)) - dataBytes;
}
