import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { PAGE_BYTES, parseRefName } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import {
  bytesSource,
  type CommitRequest,
  commitSnapshot,
  exportFiles,
  PosixBackend,
  Repository,
} from '../../repository/index.js';
import { scratchDir, seededBytes } from './scratch.js';

export function folderRepository() {
  return new Repository(new PosixBackend(join(scratchDir(), 'repository')));
}

/** One page for each number: zeros for 0, and otherwise bytes that only the same number repeats. */
export function pagesOf(seeds: readonly number[]) {
  return Buffer.concat(seeds.map((seed) => (seed === 0 ? Buffer.alloc(PAGE_BYTES) : seededBytes(seed, PAGE_BYTES))));
}

/** A small disk with zeros, repeats and an end inside a page, and many pages in common with the next. */
export const smallDisks = fc
  .tuple(fc.array(fc.nat(5), { maxLength: 40, size: 'max' }), fc.constantFrom(0, 0, 1, 4095))
  .map(([seeds, cutBytes]) => pagesOf(seeds).subarray(0, Math.max(0, seeds.length * PAGE_BYTES - cutBytes)));

export async function commitDisk(
  repository: Repository,
  name: string,
  disk: Buffer,
  more: Partial<CommitRequest> = {},
) {
  const request = { parts: { disk: bytesSource(disk) }, names: [parseRefName(name)], ...more };
  return (await commitSnapshot(repository, request)).record;
}

export async function partBytes(repository: Repository, record: SnapshotRecord, part = 'disk') {
  const path = join(scratchDir(), part);
  await exportFiles(repository, record, { [part]: path });
  return readFileSync(path);
}
