import { readFile } from 'node:fs/promises';
import { blake3Hex, type RefName } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { tagSnapshot } from '../../repository/index.js';
import {
  agentBinary,
  commitBootedTemplate,
  kernelDigest,
  openDriver,
  type TemplateRequest,
} from '../../runtime/index.js';
import type { BuildContext } from '../context/build-context.js';
import { OutputLines } from '../steps/output-lines.js';

export type BootRequest = Pick<
  TemplateRequest,
  'image' | 'labels' | 'recipe' | 'cpus' | 'memoryBytes' | 'startCommand' | 'readyCommand' | 'readyTimeoutMs'
>;

/** What a booted template's memory depends on, besides its disk and the request. It fails where no VM can run. */
export async function describeMachine({ settings, work }: Pick<BuildContext, 'settings' | 'work'>): Promise<unknown> {
  const { identity } = await openDriver(settings);
  return [identity, blake3Hex(await readFile(await agentBinary())), await kernelDigest(settings, work)];
}

/** Boots the disk and commits it with its memory, unless the same was done before. Then it moves the name. */
export async function bootTemplate(
  context: BuildContext,
  stage: { disk: SnapshotRecord; force: boolean },
  { name, machine, ...request }: BootRequest & { name: RefName; machine: unknown },
): Promise<SnapshotRecord> {
  const { storage, repository, cache, work } = context;
  const { startCommand, readyCommand, readyTimeoutMs: _timeout, ...shape } = request;
  const record = await cache.obtain({
    kind: 'boot',
    inputs: [stage.disk.id, machine, shape, startCommand, readyCommand],
    force: stage.force,
    async make(cacheName) {
      using lines = new OutputLines((text) => work.onLog?.({ kind: 'output', text }));
      const template: TemplateRequest = {
        ...request,
        disk: { snapshot: stage.disk },
        names: [cacheName],
        steps: [...cache.usedIds],
        onOutput: (output) => lines.write(output),
      };
      return (await commitBootedTemplate(storage, template, work)).record;
    },
  });
  await tagSnapshot(repository, record, [name], work.signal);
  return record;
}
