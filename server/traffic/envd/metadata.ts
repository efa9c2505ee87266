// A file's metadata is its extended attributes under `user.e2b.`, so that programs in the guest can use it too.
import type { IncomingMessage } from 'node:http';
import { badRequest } from '../../../client/index.js';
import { ignoring, KiB } from '../../../core/index.js';
import type { GuestFiles, GuestPath } from '../../../runtime/index.js';

const XATTR_PREFIX = 'user.e2b.';
const HEADER_PREFIX = 'x-metadata-';
const MAX_KEY_BYTES = 255 - XATTR_PREFIX.length;
/** ext4 keeps all of a file's attributes in one block, with some bytes of its own for each. */
const MAX_METADATA_BYTES = 4 * KiB - 64;
const ENTRY_OVERHEAD_BYTES = 28;

export type Metadata = Record<string, string>;

/** Undefined when there is none. */
export function metadataOfRequest(request: IncomingMessage): Metadata | undefined {
  const pairs = Object.entries(request.headers)
    .filter(([name]) => name.startsWith(HEADER_PREFIX))
    .map(([name, value]) => [name.slice(HEADER_PREFIX.length), String(value)] as const);
  const bytes = pairs.reduce((sum, [key, value]) => sum + key.length + value.length + ENTRY_OVERHEAD_BYTES, 0);
  if (bytes > MAX_METADATA_BYTES) throw badRequest('The metadata must fit in 4 KiB.');
  if (pairs.some(([key, value]) => key === '' || key.length > MAX_KEY_BYTES || /[^\x20-\x7e]/.test(value))) {
    throw badRequest(`A metadata key has 1 to ${MAX_KEY_BYTES} characters, and a value is printable ASCII.`);
  }
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

export async function readMetadata(files: GuestFiles, path: GuestPath): Promise<Metadata | undefined> {
  const pairs = [...((await ignoring(['ENOENT', 'E2BIG', 'EACCES'], files.xattrs(path))) ?? [])]
    .filter(([name]) => name.startsWith(XATTR_PREFIX))
    .map(([name, value]) => [name.slice(XATTR_PREFIX.length), value.toString()]);
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

/** Replaces all of it, on the file that `path` leads to. */
export async function replaceMetadata(files: GuestFiles, path: string, metadata: Metadata = {}): Promise<void> {
  const file = await files.realPath(path);
  const old = Object.keys((await readMetadata(files, file)) ?? {});
  await Promise.all([
    ...old.map((key) => files.removeXattr(file, XATTR_PREFIX + key)),
    ...Object.entries(metadata).map(([key, value]) => files.setXattr(file, XATTR_PREFIX + key, Buffer.from(value))),
  ]);
}
