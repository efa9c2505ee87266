import { createWriteStream, readSync } from 'node:fs';
import { open, realpath, stat } from 'node:fs/promises';
import { join, posix, sep } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { badInput, collect, ignoring, KiB, shortened } from '../../core/index.js';
import {
  ByteStream,
  checkDocumentSize,
  denseContent,
  type FileData,
  fromByteString,
  pathComponents,
  readTar,
} from '../../formats/index.js';
import { decompress } from '../layers/decompress.js';
import { fileChunks } from '../layers/file-chunks.js';
import { checkLimit, LIMITS } from '../layers/limits.js';

const MAX_LINKS_FOLLOWED = 8;

export interface ImageFile {
  size: number;
  open(): AsyncIterable<Buffer>;
}

/** Finds a member of a layout or an archive, be that a folder or a tar. No name leads outside it. */
export type FindFile = (name: string) => Promise<ImageFile | undefined>;

const memberName = (name: string): string => pathComponents(name).join('/');

export function filesOfFolder(folder: string): FindFile {
  return async (name) => {
    if (name.includes('\0')) return undefined;
    const path = await ignoring(
      ['ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG'],
      realpath(join(folder, memberName(name))),
    );
    if (path === undefined || !path.startsWith(join(await realpath(folder), sep))) return undefined;
    const stats = await stat(path);
    return stats.isFile() ? { size: stats.size, open: () => fileChunks(path) } : undefined;
  };
}

/** Lists an uncompressed tar by hopping from header to header. If one folder holds everything, names start there. */
export async function filesOfTar(path: string): Promise<FindFile> {
  const members = new Map<string, ImageFile | string>();
  let fragmentCount = 0;
  const file = await open(path);
  try {
    const input = seekingStream(file.fd, (await file.stat()).size);
    for await (const entry of readTar(input)) {
      const name = memberName(fromByteString(entry.path));
      if (entry.type === 'file') {
        members.set(name, tarMember(path, input.position, entry));
        fragmentCount += Math.max(0, entry.ranges.length - 1);
      }
      if (entry.type === 'hard-link') members.set(name, fromByteString(entry.target));
      if (entry.type === 'symlink') members.set(name, posix.resolve('/', name, '..', fromByteString(entry.target)));
      checkLimit(LIMITS, 'entries', members.size + fragmentCount);
    }
  } finally {
    await file.close();
  }
  const top = soleFolderOf([...members.keys()]);
  return async (name) => {
    let member: ImageFile | string | undefined = `${top}/${memberName(name)}`;
    for (let links = 0; typeof member === 'string' && links < MAX_LINKS_FOLLOWED; links++) {
      member = members.get(memberName(member));
    }
    return typeof member === 'object' ? member : undefined;
  };
}

/** A member may be sparse: bsdtar stores a file's holes as such without being asked. */
function tarMember(path: string, offset: number, { size, ranges }: FileData): ImageFile {
  const length = ranges.reduce((sum, range) => sum + range.length, 0);
  const content = (): AsyncIterable<Buffer> => fileChunks(path, { offset, length });
  return {
    size,
    open(): AsyncIterable<Buffer> {
      checkLimit(LIMITS, 'unpackedBytes', size);
      return length === size ? content() : denseContent({ size, ranges, content });
    },
  };
}

/** Empty when there is none. The `._` files that macOS adds do not count. */
function soleFolderOf(names: readonly string[]): string {
  const paths = names.filter((name) => !name.startsWith('._'));
  const top = paths[0]?.split('/')[0] ?? '';
  return paths.every((path) => path.startsWith(`${top}/`)) ? top : '';
}

function seekingStream(fd: number, sizeBytes: number): ByteStream {
  let offset = 0;
  const next = async (): Promise<IteratorResult<Buffer>> => {
    const chunk = Buffer.allocUnsafe(2 * KiB);
    const bytesRead = readSync(fd, chunk, 0, chunk.length, offset);
    offset += bytesRead;
    return bytesRead === 0 ? { done: true, value: undefined } : { value: chunk.subarray(0, bytesRead) };
  };
  return new ByteStream({ next }, (length) => {
    const skipped = Math.max(0, Math.min(length, sizeBytes - offset));
    offset += skipped;
    return skipped;
  });
}

/** Members are read out of order, which a compressed archive does not allow. */
export async function decompressToFile(from: string, to: string, signal: AbortSignal | undefined): Promise<void> {
  const stored = fileChunks(from);
  async function* limited(): AsyncGenerator<Buffer> {
    let totalBytes = 0;
    for await (const chunk of decompress(stored)) {
      totalBytes += chunk.length;
      checkLimit(LIMITS, 'unpackedBytes', totalBytes);
      yield chunk;
    }
  }
  await pipeline(limited, createWriteStream(to), { signal }).finally(() => stored.return(undefined));
}

export async function requireFile(find: FindFile, name: string, imageName: string): Promise<ImageFile> {
  const file = await find(name);
  if (file) return file;
  throw badInput(
    'bad-image',
    `${imageName} lacks its file ${shortened(name)}.`,
    'The image is incomplete. Export it again.',
  );
}

export async function readDocumentFile(find: FindFile, name: string, imageName: string): Promise<Buffer> {
  const file = await requireFile(find, name, imageName);
  checkDocumentSize(file.size, `${name} in ${imageName}`);
  return Buffer.concat(await collect(file.open()));
}
