// What `sandbox cp` reads on the host.
import { createReadStream, type Stats } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { ignoring, joinName, KiB, notFound, warnOfSkipped } from '../../core/index.js';
import type { TreeEntry, TreeItem } from '../wire/tree-stream.js';

function typeOf(status: Stats): TreeEntry['type'] {
  if (status.isFile()) return 'file';
  if (status.isDirectory()) return 'directory';
  return status.isSymbolicLink() ? 'symlink' : 'other';
}

export async function* readHostTree(path: Buffer, name = 'root', depth = 0): AsyncGenerator<TreeItem> {
  const status = await ignoring(['ENOENT', 'ENOTDIR'], lstat(path));
  if (!status) throw notFound('no-such-file', `${path} does not exist.`, 'Check the path.');
  const type = typeOf(status);
  if (type === 'other') warnOfSkipped(path);
  yield {
    type,
    name,
    depth,
    mode: status.mode,
    modifiedMs: Math.max(0, Math.floor(status.mtimeMs)),
    target: type === 'symlink' ? await readlink(path, 'latin1') : undefined,
    content: type === 'file' ? readContent(path) : undefined,
  };
  if (type !== 'directory') return;
  for (const child of await readdir(path, 'latin1')) yield* readHostTree(joinName(path, child), child, depth + 1);
}

async function* readContent(path: Buffer): AsyncGenerator<Buffer> {
  yield* createReadStream(path, { highWaterMark: 256 * KiB });
}
