import type { Command } from 'commander';
import { readableHotSet } from '../../cache/index.js';
import { formatSize, parseInteger, parseReference } from '../../core/index.js';
import {
  DEFAULT_MAX_ANCESTORS,
  describeSnapshot,
  openRepository,
  resolveSnapshot,
  type SnapshotDescription,
} from '../../repository/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command
    .description('show a snapshot')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .option('--ancestors <N>', 'how many generations to trace', (text) => parseInteger(text), DEFAULT_MAX_ANCESTORS);
  addExamples(command, 'snapyard inspect app:v2');

  setAction(command, async ({ settings, signal, print }, ref: string, options: { ancestors: number }) => {
    await using repository = await openRepository(settings);
    const record = await resolveSnapshot(repository, parseReference(ref), signal);
    const description = await describeSnapshot(repository, record, { maxAncestors: options.ancestors, signal });
    const { hotSet } = description;
    const pages = (hotSet && (await readableHotSet(repository, record, signal))?.pages) ?? null;
    const shown = { ...description, labels: description.labels ?? {}, hotSet: hotSet && { ...hotSet, pages } };
    print(shown, formatDescription(description, pages));
  });
}

function formatDescription(snapshot: SnapshotDescription, hotPages: number | null): string {
  const { resources, hotSet, leases } = snapshot;
  const fields = (values: object = {}): string[] =>
    Object.entries(values)
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => `${key}: ${Array.isArray(value) ? JSON.stringify(value) : value}`);
  const sections: Record<string, string[]> = {
    Id: [snapshot.id],
    Created: [snapshot.createdAt + (snapshot.origin ? ` by ${snapshot.origin}` : '')],
    Parts: Object.entries(snapshot.parts).map(([part, { size }]) => `${part}: ${formatSize(size)}`),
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
        ? `${hotPages ?? 'unreadable'} pages, ${formatSize(hotSet.storedBytes)} stored, recorded ${hotSet.recordedAt}`
        : 'none',
    ],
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
