import { exportSource, inheritHotSet } from '../cache/index.js';
import { badInput, parseReference, parseRefName, type RefName, type WorkOptions } from '../core/index.js';
import { exportFiles, type ImportRequest, importFiles, warmWorkers } from '../repository/index.js';
import { type FilesOptions, warnIfUnsynced } from './disk-files/open.js';
import { findSnapshot } from './find.js';
import type { Node } from './open-node.js';
import { nameOf } from './read.js';

export interface PartFiles {
  diskFile?: string;
  memoryFile?: string;
  stateFile?: string;
}

export interface ImageOutputs {
  overlaybd?: string;
  oci?: string;
  /** The image whose layers `oci` starts with. */
  base?: string;
}

function partPaths(files: PartFiles): Record<string, string> {
  const all = Object.entries({ disk: files.diskFile, memory: files.memoryFile, state: files.stateFile });
  return Object.fromEntries(all.flatMap(([part, path]) => (path === undefined ? [] : [[part, path]])));
}

export async function importSnapshot(
  node: Node,
  options: PartFiles & WorkOptions & { name: string; parent?: string; diff?: boolean; labels?: Record<string, string> },
): Promise<RefName & { id: string; addedBytes: number }> {
  const request: ImportRequest = {
    name: parseRefName(options.name),
    files: partPaths(options),
    parent: options.parent === undefined ? undefined : parseReference(options.parent),
    isMemoryDiff: options.diff,
    labels: options.labels,
    beforePublish: async (child, parent) => parent && inheritHotSet(await node.cache(), parent, child, options),
  };
  const { record, addedBytes } = await importFiles(node.repository, request, options);
  return { id: record.id, ...request.name, addedBytes };
}

export async function exportSnapshot(
  node: Node,
  ref: string,
  options: PartFiles & WorkOptions & ImageOutputs & Pick<FilesOptions, 'onWarning'>,
): Promise<{ id: string; files: Record<string, string>; manifestDigest?: string; digest?: string }> {
  const { settings, repository } = node;
  const files = partPaths(options);
  const hasFiles = Object.keys(files).length > 0;
  if (options.base !== undefined && options.oci === undefined) {
    throw badInput('bad-usage', '--base is only for an ordinary image.', 'Give --oci too.');
  }
  if (!hasFiles && options.overlaybd === undefined && options.oci === undefined) {
    throw badInput(
      'bad-usage',
      'No part was asked for.',
      'Give --disk-file, --memory-file, --state-file, --oci or --overlaybd.',
    );
  }
  // They load while the name is resolved.
  if (files.disk ?? files.memory) warmWorkers();
  const record = await findSnapshot(node, ref, options.signal);
  let manifestDigest: string | undefined;
  if (options.overlaybd !== undefined) {
    const { exportOverlaybd } = await import('../builder/index.js');
    manifestDigest = await exportOverlaybd(repository, record, options.overlaybd, { ...options, settings });
  }
  let digest: string | undefined;
  if (options.oci !== undefined) {
    const { exportOci } = await import('../builder/index.js');
    warnIfUnsynced(record, ref, options);
    digest = await exportOci(node, record, options.oci, { ...options, name: nameOf(ref) });
  }
  if (hasFiles) await exportFiles(repository, record, files, { ...options, frames: exportSource(await node.cache()) });
  return { id: record.id, files, manifestDigest, digest };
}
