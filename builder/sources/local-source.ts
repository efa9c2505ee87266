import { createWriteStream } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { badInput, collect, log, newNonce } from '../../core/index.js';
import {
  ByteStream,
  isTarHeader,
  MAX_DOCUMENT_BYTES,
  pathComponents,
  readTar,
  TAR_BLOCK_BYTES,
} from '../../formats/index.js';
import { compressionOf, decompress } from '../layers/decompress.js';
import { fileChunks } from '../layers/file-chunks.js';
import { checkLimit, LIMITS } from '../layers/limits.js';
import { openDockerArchive } from './docker-archive.js';
import { decompressToFile, type FindFile, filesOfFolder, filesOfTar, readDocumentFile } from './image-files.js';
import type { ImageSource, SourceOptions } from './image-source.js';
import { openOciLayout, readLayoutIndex } from './oci-layout.js';
import { openRootFolder, openRootTar } from './root-file-system.js';

export type ImageFormat = 'oci' | 'docker';

export interface LocalImage {
  path: string;
  tag: string | undefined;
  /** Set when the user named one. Otherwise the content tells. */
  format: ImageFormat | undefined;
}

/** No image archive has these at its top, and nearly every root file system starts with one. */
const ROOT_NAMES = new Set('bin boot dev etc home lib lib64 opt proc root run sbin srv sys tmp usr var'.split(' '));

const IMAGE_NAMES = /^(blobs|oci-layout|manifest\.json)$|[0-9a-f]{64}/;

const MAX_ENTRIES_SNIFFED = 1000;

function notAnImage(name: string, fault: string): Error {
  const hint = 'Give an OCI layout, a docker save archive, or a root file system as a tar or a folder.';
  return badInput('not-an-image', `${name} ${fault}.`, hint);
}

export async function openLocalSource(image: LocalImage, options: SourceOptions): Promise<ImageSource> {
  const { path: name, tag } = image;
  const stats = await stat(name);
  const isFolder = stats.isDirectory();
  if (!isFolder && !stats.isFile() && !stats.isFIFO()) throw notAnImage(name, 'is neither a file nor a folder');
  const path = stats.isFIFO() ? await savePipe(name, options) : name;
  const find = isFolder ? filesOfFolder(path) : await filesOfArchive(path, name, options);
  const format = find && (image.format ?? (await detectFormat(find, name)));
  if (find && format === 'docker' && options.platform && !image.format && (await hasIndex(find, name))) {
    // Only the index leads to a platform other than the one that Docker ran on.
    return openOciLayout(find, name, tag, options.platform);
  }
  if (find && format === 'oci') return openOciLayout(find, name, tag, options.platform);
  if (find && format === 'docker') return openDockerArchive(find, name, tag);
  if (image.format) throw notAnImage(name, `is not ${image.format === 'oci' ? 'an OCI' : 'a docker save'} archive`);
  if (tag !== undefined) {
    const hint = `Leave out ":${tag}", or write docker://${name}:${tag} for the image in a registry.`;
    throw badInput('bad-source', `${name} is a root file system, which has no tags.`, hint);
  }
  if (isFolder && (await find?.('Dockerfile'))) {
    log.warn(`${name} is taken as a root file system. To build its Dockerfile, add -f ${join(name, 'Dockerfile')}.`);
  }
  return isFolder ? openRootFolder(path, name, options) : openRootTar(path, name, options);
}

async function hasIndex(find: FindFile, name: string): Promise<boolean> {
  return (await find('index.json')) !== undefined && (await readLayoutIndex(find, name)).length > 0;
}

async function savePipe(path: string, { stagingDir, signal }: SourceOptions): Promise<string> {
  const saved = join(stagingDir, `piped-${newNonce()}`);
  await pipeline((await open(path)).createReadStream(), createWriteStream(saved), { signal });
  return saved;
}

async function detectFormat(find: FindFile, name: string): Promise<ImageFormat | undefined> {
  // A root file system may have a manifest.json of its own.
  const manifest = await find('manifest.json');
  const isDocker =
    manifest !== undefined &&
    manifest.size <= MAX_DOCUMENT_BYTES &&
    /^\s*\[.*"(Config|Layers)"/s.test((await readDocumentFile(find, 'manifest.json', name)).toString());
  // Docker 25 and later write a layout too, but its index may be empty or name platforms that were not saved.
  if (isDocker) return 'docker';
  return (await find('oci-layout')) ? 'oci' : undefined;
}

/** Undefined when the tar is plainly a root file system. */
async function filesOfArchive(path: string, name: string, options: SourceOptions): Promise<FindFile | undefined> {
  if (!(await mayHoldImage(path, name, options))) return undefined;
  const head = Buffer.concat(await collect(fileChunks(path, { offset: 0, length: TAR_BLOCK_BYTES })));
  if (compressionOf(head) === undefined) return filesOfTar(path);
  const plainPath = join(options.stagingDir, `archive-${newNonce()}.tar`);
  await decompressToFile(path, plainPath, options.signal);
  return filesOfTar(plainPath);
}

/** Reads only until the first name that settles it. */
async function mayHoldImage(path: string, name: string, { signal }: SourceOptions): Promise<boolean> {
  const stored = fileChunks(path);
  const plain = decompress(stored);
  try {
    const input = new ByteStream(plain);
    if (!isTarHeader(await input.peek(TAR_BLOCK_BYTES)))
      throw notAnImage(name, 'is not a tar archive, or is an empty one');
    let [count, unpackedBytes] = [0, 0];
    for await (const entry of readTar(input)) {
      signal?.throwIfAborted();
      if (++count > MAX_ENTRIES_SNIFFED) return false;
      if (entry.type === 'file') unpackedBytes += entry.ranges.reduce((sum, range) => sum + range.length, 0);
      checkLimit(LIMITS, 'unpackedBytes', unpackedBytes);
      const [top = '', ...below] = pathComponents(entry.path);
      if (ROOT_NAMES.has(top) || below.length > 3) return false;
      if (IMAGE_NAMES.test(top) || IMAGE_NAMES.test(below[0] ?? '')) return true;
    }
    return false;
  } finally {
    await plain.return(undefined);
    await stored.return(undefined);
  }
}
