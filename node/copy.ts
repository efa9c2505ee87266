import { routeWithHotSets } from '../cache/index.js';
import { badInput, collect, repositoryLocation, type Settings, type WorkOptions } from '../core/index.js';
import { type CopiedSnapshot, type CopySelection, copySnapshots } from '../repository/index.js';
import { type Node, openNode } from './open-node.js';

/** What is left out is as the source has it. */
export interface CopyTarget {
  to: string;
  toS3Endpoint?: string;
  toS3Region?: string;
  toS3Profile?: string;
  toS3Addressing?: Settings['s3Addressing'];
  toS3Provider?: Settings['s3Provider'];
}

export async function copy(
  { settings, repository: source }: Node,
  selection: CopySelection,
  { to, toS3Endpoint, toS3Region, toS3Profile, toS3Addressing, toS3Provider }: CopyTarget,
  work: WorkOptions,
): Promise<CopiedSnapshot[]> {
  if (to === '') throw badInput('bad-repository', '--to is empty.', 'Give a folder or s3://bucket/prefix.');
  await using target = await openNode({
    ...settings,
    repo: repositoryLocation(to, '.'),
    s3Endpoint: toS3Endpoint ?? settings.s3Endpoint,
    s3Region: toS3Region ?? settings.s3Region,
    s3Profile: toS3Profile ?? settings.s3Profile,
    s3Addressing: toS3Addressing ?? settings.s3Addressing,
    s3Provider: toS3Provider ?? settings.s3Provider,
    // Peers serve the source's nodes.
    p2p: false,
  });
  const { location } = source.backend;
  if (location === target.repository.backend.location && !toS3Endpoint) {
    throw badInput('same-repository', `${location} is both source and target.`, 'Check --to and --repo.');
  }
  return await collect(copySnapshots(routeWithHotSets(source, await target.cache(), work.signal), selection, work));
}
