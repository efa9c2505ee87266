import { createHash } from 'node:crypto';
import type { WorkOptions } from '../../core/index.js';
import { type Entry, emptyOciConfig, hostPlatform } from '../../formats/index.js';
import { archiveEntries } from '../layers/archive-entries.js';
import { digestEntries } from '../layers/digest-entries.js';
import { fileChunks } from '../layers/file-chunks.js';
import { treeEntries } from '../layers/file-tree.js';
import { FolderTree } from '../layers/folder-tree.js';
import type { ImageSource, SourceOptions } from './image-source.js';

function rootSource(
  name: string,
  identity: string,
  rootEntries: (work: WorkOptions) => AsyncIterable<Entry>,
  { platform = hostPlatform() }: SourceOptions,
): ImageSource {
  const config = emptyOciConfig(platform);
  return { name, identity, config, layers: [], rootEntries, [Symbol.asyncDispose]: async () => {} };
}

export async function openRootTar(path: string, name: string, options: SourceOptions): Promise<ImageSource> {
  const hash = createHash('sha256');
  let total = 0;
  for await (const chunk of fileChunks(path)) {
    options.signal?.throwIfAborted();
    hash.update(chunk);
    total += chunk.length;
  }
  const digest = `sha256:${hash.digest('hex')}`;
  const rootEntries = ({ signal, onProgress }: WorkOptions): AsyncIterable<Entry> => {
    let done = 0;
    const onStoredBytes = (count: number): void => {
      done += count;
      onProgress?.({ phase: 'Unpacking', done, total });
    };
    return archiveEntries(fileChunks(path), { digest, signal, onStoredBytes });
  };
  return rootSource(name, `tar ${digest}`, rootEntries, options);
}

export async function openRootFolder(path: string, name: string, options: SourceOptions): Promise<ImageSource> {
  const tree = new FolderTree(path, options.stagingDir);
  async function* rootEntries({ signal, onProgress }: WorkOptions): AsyncGenerator<Entry> {
    let done = 0;
    for await (const entry of treeEntries(tree, tree.root, signal)) {
      yield entry;
      if (entry.type === 'file') done += entry.size;
      onProgress?.({ phase: 'Reading the folder', done });
    }
  }
  return rootSource(name, `folder ${await digestEntries(rootEntries(options))}`, rootEntries, options);
}
