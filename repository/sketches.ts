// Sketches of layers, and the entries that lead to them. Like the index they are only hints, and no root.
import { forEachConcurrent, ignoreKinds, mapConcurrent, sideBySide } from '../core/index.js';
import {
  encodeDocument,
  type LayerSketch,
  type RecordName,
  recordName,
  SKETCH,
  SKETCH_ENTRY,
  type SnapshotRecord,
  sketchSamples,
} from '../formats/index.js';
import { PREFIXES, parseSnapshotKey, sketchEntryKey, sketchKey } from './keys.js';
import { getRecord } from './records.js';
import type { Repository } from './repository.js';
import { exists, getDocument } from './verified-read.js';

const CONCURRENT_REQUESTS = 16;

export interface FoundSketch {
  record: SnapshotRecord;
  sketch: LayerSketch;
}

/** An entry leads to the last layer that was stored with its sample. */
export async function putSketch(
  { backend }: Repository,
  layer: RecordName,
  sketch: LayerSketch,
  signal?: AbortSignal,
): Promise<void> {
  const options = { expendable: true, signal };
  // This first, since prune finds the entries through it.
  await backend.put(sketchKey(layer), encodeDocument(SKETCH, sketch), options);
  const entry = encodeDocument(SKETCH_ENTRY, recordName(layer));
  await forEachConcurrent(sketchSamples(sketch), CONCURRENT_REQUESTS, (sample) =>
    backend.put(sketchEntryKey(sample), entry, options),
  );
}

/** The layers that these samples lead to. Nothing keeps them from being pruned. */
export async function findSketches(
  repository: Repository,
  samples: readonly string[],
  signal?: AbortSignal,
): Promise<FoundSketch[]> {
  const names = await mapConcurrent(samples, CONCURRENT_REQUESTS, (sample) =>
    readEntry(repository, sketchEntryKey(sample), signal),
  );
  const asked = new Set<string>();
  const load = async (names: ReadonlyArray<RecordName | undefined>): Promise<FoundSketch[]> => {
    const unasked = names.flatMap((name) => (name && asked.size < asked.add(name.nonce).size ? [name] : []));
    const found = await mapConcurrent(unasked, CONCURRENT_REQUESTS, async (name) => {
      const [stored, sketch] = await sideBySide(
        getRecord(repository, name, signal).catch(ignoreKinds('damaged')),
        readSketch(repository, name, signal),
      );
      return stored && sketch ? [{ record: stored.record, sketch }] : [];
    });
    return found.flat();
  };
  const found = await load(names);
  // A new base has taken over the entries of the one before it.
  return [...found, ...(await load(found.map(({ sketch }) => sketch.sibling)))];
}

/** Deletes the entries that lead to the sketches among `keys`. */
export function unindexSketches(repository: Repository, keys: readonly string[], signal?: AbortSignal): Promise<void> {
  const names = keys.flatMap((key) => parseSnapshotKey(key) ?? []).filter(({ kind }) => kind === 'sketch');
  return forEachConcurrent(names, CONCURRENT_REQUESTS, async (name) => {
    const sketch = await readSketch(repository, name, signal);
    const entryKeys = sketch ? sketchSamples(sketch).map(sketchEntryKey) : [];
    const targets = await mapConcurrent(entryKeys, 4, (key) => readEntry(repository, key, signal));
    const own = entryKeys.filter((_, at) => targets[at]?.nonce === name.nonce);
    if (own.length > 0) await repository.backend.delete(own, { signal });
  });
}

/** Deletes the entries that are damaged or lead nowhere. */
export function clearStaleSketchEntries(repository: Repository, signal?: AbortSignal): Promise<void> {
  const { backend } = repository;
  return forEachConcurrent(backend.list(PREFIXES.sketches, { signal }), CONCURRENT_REQUESTS, async ({ key }) => {
    const name = await readEntry(repository, key, signal);
    if (!name || !(await exists(backend, sketchKey(name), signal))) await backend.delete([key], { signal });
  });
}

function readEntry({ backend }: Repository, key: string, signal?: AbortSignal): Promise<RecordName | undefined> {
  return getDocument(backend, key, SKETCH_ENTRY, signal).catch(ignoreKinds('damaged'));
}

function readSketch({ backend }: Repository, name: RecordName, signal?: AbortSignal): Promise<LayerSketch | undefined> {
  return getDocument(backend, sketchKey(name), SKETCH, signal).catch(ignoreKinds('damaged'));
}
