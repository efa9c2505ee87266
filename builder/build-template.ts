import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type RefName, type Settings, unavailable, type WorkOptions } from '../core/index.js';
import { checkDiskSize, type Platform, type SnapshotRecord } from '../formats/index.js';
import { commitSnapshot, openFileSource, type Repository } from '../repository/index.js';
import { writeImageDisk } from './image-disk.js';
import { imageSettingsOf } from './image-settings.js';
import type { RegistryCredentials } from './registry/credentials.js';
import { findLocalImage, openSource } from './sources/open-source.js';
import { openStaging } from './staging.js';
import { StepCache } from './step-cache.js';

export interface BuildRequest {
  name: RefName;
  source: string;
  platform?: Platform | undefined;
  /** For the source's registry, in place of what `docker login` stored. */
  credentials?: RegistryCredentials | undefined;
  diskBytes?: number | undefined;
  /** False stops at the disk. */
  boot?: boolean | undefined;
  noCache?: boolean | undefined;
  labels?: Record<string, string> | undefined;
}

/** Builds and commits a template. The name moves only at the very end. */
export async function buildTemplate(
  settings: Settings,
  repository: Repository,
  request: BuildRequest,
  work: WorkOptions = {},
): Promise<SnapshotRecord> {
  const { platform, credentials, diskBytes, noCache } = request;
  checkDiskSize(diskBytes ?? 0);
  if (request.boot !== false) throw unavailable('no-boot', 'This version cannot boot an image.', 'Give --no-boot.');
  await using staging = await openStaging(settings);
  const options = { ...work, settings, platform, credentials, stagingDir: staging.dir };
  await using source = await openSource(findLocalImage(request.source) ?? request.source, options);
  await using cache = new StepCache(repository, { ...work, noCache });
  const parent = await cache.obtain({
    kind: 'image',
    inputs: [source.identity, diskBytes],
    async make(name) {
      const path = join(staging.dir, 'disk');
      await writeImageDisk(source, path, { ...work, sizeBytes: diskBytes });
      await using disk = await openFileSource(path);
      await rm(path);
      return (await commitSnapshot(repository, { parts: { disk }, names: [name], origin: 'build' }, work)).record;
    },
  });
  const details = {
    origin: 'build',
    image: imageSettingsOf(source.config, source.name),
    labels: { ...source.config.labels, ...request.labels },
  };
  const commit = { ...details, parent, parentId: null, parts: { disk: 'inherit' as const }, names: [request.name] };
  return (await commitSnapshot(repository, commit, work)).record;
}
