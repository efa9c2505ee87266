import { badInput, Cleanup, type Reference, type RefName, type WorkOptions } from '../core/index.js';
import { drivePart, KERNEL_PARTS, type SnapshotRecord } from '../formats/index.js';
import { type CommitRequest, type Committed, commitSnapshot } from './commit/commit.js';
import { likenessInPlace } from './commit/likeness.js';
import { openFileSource } from './commit/part-source.js';
import type { PartSources } from './commit/store-parts.js';
import { warnOfMistake } from './import-warnings.js';
import { writableName } from './names/pattern.js';
import { resolveSnapshot } from './names/refs.js';
import type { Repository } from './repository.js';

export interface ImportRequest {
  name: RefName;
  /** The path of each part's file. With a parent, the disk may be left out and is then the parent's. */
  files: { disk?: string; memory?: string; state?: string };
  parent?: Reference;
  /** The memory file is a Firecracker diff: its holes are as in the parent. */
  isMemoryDiff?: boolean;
  labels?: Record<string, string>;
  beforePublish?(record: SnapshotRecord, parent: SnapshotRecord | undefined): Promise<void>;
}

/** Commits raw files that were made elsewhere. */
export async function importFiles(
  repository: Repository,
  request: ImportRequest,
  work: WorkOptions = {},
): Promise<Committed> {
  const { files, isMemoryDiff = false } = request;
  if (isMemoryDiff && (files.memory === undefined || request.parent === undefined)) {
    throw badInput('bad-usage', 'A diff needs a memory file and a parent.', 'Give --memory-file and --parent.');
  }
  if (files.disk === undefined && (request.parent === undefined || files.memory === undefined)) {
    throw badInput('bad-usage', 'A snapshot needs a disk.', 'Give --disk-file.');
  }
  await using opened = new Cleanup();
  const parts: PartSources = { disk: 'inherit' };
  for (const [part, path] of Object.entries(files)) {
    if (path === undefined) continue;
    const source = opened.use(await openFileSource(path, { isDiff: isMemoryDiff && part === 'memory' }));
    await warnOfMistake(part, path, source);
    parts[part] = source;
  }
  const parent = request.parent && (await resolveSnapshot(repository, request.parent, work.signal));
  // The parent's memory has its drives mounted.
  const driveParts = parent?.drives?.map((_, at) => drivePart(at)) ?? [];
  for (const part of [...KERNEL_PARTS, ...driveParts]) if (parent?.parts[part]) parts[part] = 'inherit';

  const commit: CommitRequest = {
    parts,
    parent,
    likenesses: Object.fromEntries(
      Object.entries(parent?.parts ?? {}).map(([part, map]) => [part, likenessInPlace(map)]),
    ),
    names: [writableName(request.name)],
    origin: 'import',
    compression: 'small',
    labels: request.labels,
    image: parent?.image,
    resources: parent?.resources,
    drives: parent?.drives,
    // Memory that descends from the parent's was saved by a machine like the parent's.
    machine: files.memory !== undefined && files.state !== undefined ? parent?.machine : undefined,
    beforePublish: async (record) => request.beforePublish?.(record, parent),
  };
  return await commitSnapshot(repository, commit, work);
}
