import { execFileSync, spawnSync } from 'node:child_process';
import { expect } from 'vitest';
import { findProgram, packagePath } from '../../core/index.js';
import { hasPrograms, hasRoot } from './requirements.js';
import { scratchDir } from './scratch.js';

export type Tree = Record<string, Record<string, unknown>>;

const LIST_TREE = packagePath('test/support/list-tree.py');
const OUTPUT = { encoding: 'utf8', maxBuffer: 2 ** 30, timeout: 120_000 } as const;

export function canMountDisks() {
  return hasRoot() && hasPrograms('e2fsck', 'python3', 'unshare');
}

export function expectCleanDisk(disk: string) {
  const { status, stdout } = spawnSync(findProgram('e2fsck')!, ['-fn', disk], OUTPUT);
  // Wrong summary counts leave the status at 0, but are asked about.
  expect(stdout).not.toContain('?');
  expect(status, stdout).toBe(0);
}

/** Runs a shell script in the mounted disk. The mount is private, and ends with the script. */
export function inMountedDisk(disk: string, mode: 'ro' | 'rw', script: string, ...args: string[]) {
  const mounted = `mount -o loop,${mode} "$1" "$2"; at=$2; shift 2; (cd "$at"; ${script}); umount "$at"`;
  return execFileSync('unshare', ['-m', 'sh', '-ec', mounted, 'sh', disk, scratchDir(), ...args], OUTPUT);
}

export function folderTree(folder: string): Tree {
  return JSON.parse(execFileSync('python3', [LIST_TREE, folder], OUTPUT));
}

/** Checks a disk with e2fsck, and lists it through the kernel, without lost+found. */
export function diskTree(disk: string): Tree {
  expectCleanDisk(disk);
  const { 'lost+found': lostAndFound, ...tree } = JSON.parse(inMountedDisk(disk, 'ro', 'python3 "$1" .', LIST_TREE));
  expect(lostAndFound).toMatchObject({ type: 'dir' });
  return tree;
}

export function withoutFields(tree: Tree, ...fields: string[]): Tree {
  const kept = (entry: object) => Object.entries(entry).filter(([field]) => !fields.includes(field));
  return Object.fromEntries(Object.entries(tree).map(([path, entry]) => [path, Object.fromEntries(kept(entry))]));
}
