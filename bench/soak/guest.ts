// The files that the soak keeps in a guest, on its disk and in its memory.
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { execInSandbox } from '../../client/index.js';
import { KiB } from '../../core/index.js';
import type { Chance } from './chance.js';
import { type Node, PATIENCE_MS } from './node.js';

export const [ON_DISK, IN_MEMORY] = ['/data', '/dev/shm'];
const FILES_PER_PLACE = 3;
const MAX_FILE_KIB = 768;

/** The MD5 of each file, by path. An emulated CPU is slow at better hashes. */
export type Contents = Readonly<Record<string, string>>;

async function shell(node: Node, id: string, script: string): Promise<string> {
  const address = await (await node.client()).envdOf(id);
  const output = new PassThrough();
  const collected = text(output);
  const argv = ['sh', '-ec', script];
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const status = await execInSandbox(address, { argv, user: 'root', stdout: output, stderr: output, signal });
  output.end();
  if (status === 0) return collected;
  throw new Error(`A command exited with ${status}: ${await collected}`);
}

/** The hash is of what went in, and not of what can be read back. Nothing is synced. */
export async function writeFile(node: Node, id: string, chance: Chance): Promise<Contents> {
  const path = `${chance.pick([ON_DISK, ON_DISK, IN_MEMORY])}/${chance.below(FILES_PER_PLACE)}`;
  const bytes = 1 + chance.below(MAX_FILE_KIB * KiB);
  const hash = await shell(node, id, `mkdir -p ${ON_DISK}; head -c ${bytes} /dev/urandom | tee ${path} | md5sum`);
  return { [path]: hash.slice(0, 32) };
}

/** It empties the guest's page cache first, so that the disk itself is read. */
export async function readContents(node: Node, id: string): Promise<Contents> {
  const hashAll = `for f in ${ON_DISK}/* ${IN_MEMORY}/*; do [ ! -f "$f" ] || md5sum "$f"; done`;
  const lines = await shell(node, id, `sync; echo 1 > /proc/sys/vm/drop_caches; ${hashAll}`);
  return Object.fromEntries([...lines.matchAll(/^(\w{32}) +(.+)$/gm)].map(([, hash, path]) => [path, hash]));
}

export function withoutMemory(contents: Contents): Contents {
  return Object.fromEntries(Object.entries(contents).filter(([path]) => !path.startsWith(IN_MEMORY)));
}
