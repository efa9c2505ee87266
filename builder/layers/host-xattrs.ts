import { errorCode, KiB, systemCall } from '../../core/index.js';
import type { ByteString } from '../../formats/index.js';

const listXattrs = systemCall<[path: Buffer, list: Buffer | null, size: number]>(
  'int64_t llistxattr(const void *, void *, size_t)',
);
const getXattr = systemCall<[path: Buffer, name: Buffer, value: Buffer, size: number]>(
  'int64_t lgetxattr(const void *, const void *, void *, size_t)',
);
const MAX_XATTR_BYTES = 64 * KiB;

const terminated = (text: ByteString): Buffer => Buffer.from(`${text}\0`, 'latin1');

/** Only Linux's are read, since those of other systems mean nothing to a guest. Nor does the host's SELinux label. */
export function readHostXattrs(location: ByteString): Map<ByteString, ByteString> | undefined {
  if (process.platform !== 'linux') return undefined;
  const path = terminated(location);
  try {
    if (listXattrs(path, null, 0) === 0) return undefined;
  } catch (error) {
    if (errorCode(error) === 'ENOTSUP') return undefined;
    throw error;
  }
  const buffer = Buffer.allocUnsafe(MAX_XATTR_BYTES);
  const names = buffer.toString('latin1', 0, listXattrs(path, buffer, buffer.length)).split('\0');
  const valueOfName = (name: ByteString): ByteString =>
    buffer.toString('latin1', 0, getXattr(path, terminated(name), buffer, buffer.length));
  const kept = names.filter((name) => name !== '' && name !== 'security.selinux').sort();
  return new Map(kept.map((name) => [name, valueOfName(name)]));
}
