import type { Command } from 'commander';
import { formatSize, parseInteger } from '../../core/index.js';
import { type Inspection, inspect } from '../../node/index.js';
import { DEFAULT_MAX_ANCESTORS } from '../../repository/index.js';
import { addExamples } from '../action.js';
import { setNodeAction } from '../node-action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command
    .description('show a snapshot')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--ancestors <N>', 'how many generations to trace', (text) => parseInteger(text), DEFAULT_MAX_ANCESTORS);
  addExamples(command, 'snapyard inspect app:v2');

  setNodeAction(command, async (node, { signal, print }, ref: string, options: { ancestors: number }) => {
    const snapshot = await inspect(node, ref, { maxAncestors: options.ancestors, signal });
    print(snapshot, formatDescription(snapshot));
  });
}

function formatDescription(snapshot: Inspection): string {
  const { resources, hotSet, leases } = snapshot;
  const fields = (values: object = {}): string[] =>
    Object.entries(values)
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => `${key}: ${Array.isArray(value) ? JSON.stringify(value) : value}`);
  const sections: Record<string, string[]> = {
    Id: [snapshot.id],
    Created: [snapshot.createdAt + (snapshot.origin ? ` by ${snapshot.origin}` : '')],
    Parts: Object.entries(snapshot.parts).map(([part, { size }]) => `${part}: ${formatSize(size)}`),
    Drives: snapshot.drives?.map(({ path, readOnly }) => path + (readOnly ? ' (read-only)' : '')) ?? [],
    Resources: resources ? [`cpus: ${resources.cpus}`, `memory: ${formatSize(resources.memoryBytes)}`] : [],
    Labels: Object.entries(snapshot.labels ?? {}).map(([key, value]) => `${key}=${value}`),
    Image: fields(snapshot.image),
    Machine: fields(snapshot.machine),
    Ancestors: [
      ...snapshot.ancestors.map(({ id, createdAt }) => `${id}  ${createdAt ?? '(not stored)'}`),
      ...(snapshot.hasMoreAncestors ? ['and more; raise --ancestors'] : []),
    ],
    'Hot set': [
      hotSet
        ? `${hotSet.pages ?? 'unreadable'} pages, ${formatSize(hotSet.storedBytes)} stored, recorded ${hotSet.recordedAt}`
        : 'none',
    ],
    'Working sets': snapshot.workingSets.map(({ kind, pages, storedBytes, learntAt, usedShare, waitedMs }) => {
      const used = usedShare === null ? '' : ` read ${Math.round(usedShare * 100)}% of it and`;
      return `${kind}: ${pages} pages, ${formatSize(storedBytes)} stored, learnt ${learntAt} from a guest that${used} waited ${waitedMs} ms`;
    }),
    Leases:
      leases.length === 0
        ? ['none']
        : leases.map(
            ({ purpose, host, pid, renewedAt }) => `${purpose} on ${host}, process ${pid}, renewed ${renewedAt}`,
          ),
  };
  return formatTable(
    Object.entries(sections).flatMap(([title, lines]) => lines.map((line, index) => [index === 0 ? title : '', line])),
  );
}
