import { join } from 'node:path';
import { collect, newNonce } from '../../core/index.js';
import { Ext4Writer, extentData, IgnoreRules } from '../../formats/index.js';
import type { BuildContext } from '../context/build-context.js';
import { DiskFile } from '../disk/disk-file.js';
import { TreeEditor } from '../disk/tree-editor.js';
import { archiveEntries } from '../layers/archive-entries.js';
import { fileChunks } from '../layers/file-chunks.js';
import type { FileTree } from '../layers/file-tree.js';
import { FolderTree } from '../layers/folder-tree.js';
import type { CopyOrigin } from '../recipe/recipe.js';

export type HostOrigin = Exclude<CopyOrigin, { kind: 'stage' }>;

/** The folders and archives that a build copies from, each opened once. */
export class HostOrigins {
  readonly #trees = new Map<string, FileTree>();

  constructor(private readonly context: BuildContext) {}

  async open(origin: HostOrigin): Promise<FileTree> {
    const key = JSON.stringify(origin);
    const tree = this.#trees.get(key) ?? (await this.#open(origin));
    this.#trees.set(key, tree);
    return tree;
  }

  /** An archive goes into a scratch disk, so that none of its names ever becomes a path on the host. */
  async #open(origin: HostOrigin): Promise<FileTree> {
    const { stagingDir, work } = this.context;
    if (origin.kind === 'folder') return new FolderTree(origin.path, stagingDir, new IgnoreRules(origin.ignore ?? []));
    const path = join(stagingDir, `context-${newNonce()}`);
    using disk = new DiskFile(path);
    const writer = new Ext4Writer(disk);
    await new TreeEditor(writer).addLayer(archiveEntries(fileChunks(origin.path), { signal: work.signal }));
    const root = { ...writer.root, children: new Map(writer.root.children) };
    disk.finish(await writer.finish());
    const read = async (offset: number, length: number): Promise<Buffer> =>
      Buffer.concat(await collect(fileChunks(path, { offset, length })));
    return { root, dataOf: (file) => extentData(file, read) };
  }
}
