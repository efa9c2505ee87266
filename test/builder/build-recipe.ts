import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type BuildLog, type BuildRequest, buildTemplate } from '../../builder/index.js';
import { loadSettings, parseRefName } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { openNode } from '../../node/index.js';
import { exportFiles, openRepository } from '../../repository/index.js';
import { diskTree } from '../support/disk-tree.js';
import { scratchDir } from '../support/scratch.js';

export function writeFiles(folder: string, files: Record<string, string | Buffer>) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

type Options = Partial<BuildRequest> & { buildArgs?: Record<string, string>; target?: string };

/** Builds in this process, without a boot unless one is asked for, in a home and a context of its own. */
export function builderOf(files: Record<string, string | Buffer> = {}, flags = {}, home = scratchDir()) {
  const contextDir = writeFiles(scratchDir(), files);
  const settings = loadSettings({ registryMirrorsOnly: true, logLevel: 'error', ...flags }, { SNAPYARD_HOME: home });
  const logs: BuildLog[] = [];

  async function build(from: string | BuildRequest['from'], { buildArgs, target, ...options }: Options = {}) {
    const dockerfile = join(scratchDir(), 'Dockerfile');
    if (typeof from === 'string') writeFileSync(dockerfile, from);
    const source = typeof from === 'string' ? { dockerfile, contextDir, buildArgs, target } : from;
    await using node = await openNode(settings);
    logs.length = 0;
    const request = { name: parseRefName('app'), from: source, boot: false, ...options };
    return await buildTemplate(node, request, { onLog: (entry) => logs.push(entry) });
  }

  async function diskOf(record: SnapshotRecord) {
    const disk = join(scratchDir(), 'disk');
    await using repository = await openRepository(settings);
    await exportFiles(repository, record, { disk });
    return disk;
  }

  const treeOf = async (record: SnapshotRecord) => diskTree(await diskOf(record));
  const buildTree = async (...args: Parameters<typeof build>) => treeOf(await build(...args));
  const cachedSteps = () => logs.filter(({ kind }) => kind === 'cached').map(({ step }) => step);
  return { home, contextDir, logs, build, diskOf, treeOf, buildTree, cachedSteps };
}
