import { SnapshotFiles, type SnapshotFilesOptions } from '../../cache/index.js';
import { errorCode, log, notFound, parseReference, type WorkOptions } from '../../core/index.js';
import {
  type ByteString,
  type DiskInode,
  type FileReader,
  LINK_LOOP,
  pathComponents,
  quoteName,
  type ReadShare,
  type SnapshotRecord,
  toByteString,
  UNSYNCED_LABEL,
} from '../../formats/index.js';
import { findSnapshot } from '../find.js';
import type { Node } from '../open-node.js';
import { nameOf } from '../read.js';

export interface FilesOptions extends WorkOptions {
  /** Hears that the disk may lack its guest's last writes. Without it, that is logged. */
  onWarning?: ((message: string) => void) | undefined;
  /** Counts what is kept in memory, for a server that has many requests. */
  share?: ReadShare | undefined;
}

/** A record does not say whether a pause made it. But a checkpoint has only an id, and `sandbox snapshot` gives a name. */
export function warnIfUnsynced(record: SnapshotRecord, ref: string, { onWarning = log.warn }: FilesOptions): void {
  const { id, origin, parts, labels } = record;
  if (labels?.[UNSYNCED_LABEL] !== undefined) {
    onWarning(`The guest of ${id} did not answer when it was captured, so unsynced writes may be missing.`);
  } else if (origin === 'sandbox' && parts.memory && 'id' in parseReference(ref)) {
    onWarning(
      `If ${id} is the checkpoint of a pause or a fork, unsynced writes may be missing. A snapshot from snapyard sandbox snapshot has them.`,
    );
  }
}

export async function openFiles(
  node: Node,
  ref: string,
  options: FilesOptions & Pick<SnapshotFilesOptions, 'purpose'>,
): Promise<SnapshotFiles> {
  const [cache, record] = await Promise.all([node.cache(), findSnapshot(node, ref, options.signal)]);
  warnIfUnsynced(record, ref, options);
  return SnapshotFiles.open(cache, record, { ...options, name: nameOf(ref) });
}

export function noSuchFile(path: string, where: string): Error {
  const message = `There is no ${quoteName(toByteString(path))} in ${where}.`;
  return notFound('no-such-file', message, 'See what there is with snapyard files ls.');
}

export interface FoundFile {
  path: ByteString;
  inode: DiskInode;
}

/** What a path leads to, through every link. */
export async function requireTarget(reader: FileReader, path: string, ref: string): Promise<FoundFile> {
  const found = await reader.find(toByteString(path));
  if (!found) throw noSuchFile(path, ref);
  return found;
}

function ignoreLoop(error: unknown): undefined {
  if (errorCode(error) !== LINK_LOOP) throw error;
}

/** The directory that a path leads to, or else what stands there, be it a link. It keeps the path that was asked for. */
export async function findTop(reader: FileReader, path: string): Promise<FoundFile | undefined> {
  const bytes = toByteString(path);
  const entry = await reader.find(bytes, { followsLastLink: false });
  const target = entry?.inode.type === 'symlink' ? await reader.find(bytes).catch(ignoreLoop) : entry;
  const found = target?.inode.type === 'directory' ? target : entry;
  // After a link, `..` does not undo the name before it.
  if (!found || bytes.split('/').includes('..')) return found;
  return { path: `/${pathComponents(bytes).join('/')}`, inode: found.inode };
}
