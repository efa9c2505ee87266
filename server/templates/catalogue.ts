import { collect, DEFAULT_TAG, MiB, present, type RefName } from '../../core/index.js';
import { findRefs, listRefs, type Repository } from '../../repository/index.js';
import { chooseSize } from '../../runtime/index.js';
import type { Template, TemplateBuild } from '../routes/catalogue-schemas.js';
import { e2bTag } from '../routes/names.js';
import { ENVD_VERSION } from '../traffic/envd/envd.js';

/** The snapshots that a name's tags point at, newest first. */
export async function buildsOf(repository: Repository, name: string, signal: AbortSignal): Promise<TemplateBuild[]> {
  const refs = await collect(listRefs(repository, { name }, signal));
  const builds = new Map<string, TemplateBuild>();
  for (const { tag, record, taggedMs } of refs.sort((a, b) => a.taggedMs - b.taggedMs)) {
    const { cpus, memoryBytes } = record.resources ?? chooseSize({});
    const tags = builds.get(record.id)?.tags ?? [];
    tags.push(e2bTag(tag));
    builds.set(record.id, {
      buildID: record.id,
      status: 'ready',
      tags,
      createdAt: new Date(record.createdMs).toISOString(),
      updatedAt: new Date(taggedMs).toISOString(),
      cpuCount: cpus,
      memoryMB: Math.ceil(memoryBytes / MiB),
      diskSizeMB: Math.ceil((record.parts.disk?.size ?? 0) / MiB),
      envdVersion: ENVD_VERSION,
    });
  }
  for (const { tags } of builds.values()) tags.sort();
  return [...builds.values()].sort((a, b) => b.createdAt.localeCompare(a.createdAt));
}

/** `builds` must not be empty. */
export function templateOf(name: string, builds: readonly TemplateBuild[]): Template {
  const defaultBuild = builds.find(({ tags }) => tags.includes(e2bTag(DEFAULT_TAG)));
  const { status: buildStatus, tags: _tags, ...shown } = defaultBuild ?? present(builds[0]);
  return {
    ...shown,
    templateID: name,
    names: [name],
    aliases: [name],
    buildStatus,
    buildCount: builds.length,
    defaultBuild,
    public: false,
    isDefault: false,
    createdBy: null,
    lastSpawnedAt: null,
    spawnCount: 0,
  };
}

/** The last ref of each name, in order, so that a page can end between names. */
export async function* lastRefs(
  repository: Repository,
  after: RefName | undefined,
  signal: AbortSignal,
): AsyncGenerator<RefName> {
  let last: RefName | undefined;
  for await (const ref of findRefs(repository, { after }, { signal })) {
    if (last && last.name !== ref.name) yield last;
    last = ref;
  }
  if (last) yield last;
}
