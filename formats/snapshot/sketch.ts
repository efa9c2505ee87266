import * as z from 'zod/mini';
import type { DocumentFormat } from './document.js';
import { countField, listOf } from './fields.js';
import { type RecordName, recordNameField } from './record.js';

/** What a cached layer is like, so that a similar one can find it and be stored as deltas. */
export interface LayerSketch {
  /** The lowest hashes of its files' paths, and of their paths with their sizes, in ascending order. */
  paths: string[];
  files: string[];
  /** The lowest of `paths` as they were early in the layer, where a large file may keep all others from being seen. */
  earlyPaths: string[];
  /** The layer that holds the bases of its own deltas. */
  sibling?: RecordName | undefined;
  /** Where its list starts in the part `entries`. */
  entriesOffset: number;
  /** The number and the first page of each file whose data does not follow that of the one before. */
  jumps: Array<[file: number, page: number]>;
}

const hashList = listOf(z.string().check(z.regex(/^[0-9a-f]{16}$/)));

export const SKETCH: DocumentFormat<LayerSketch> = {
  noun: "layer's sketch",
  magic: 'SYSK',
  version: 1,
  schema: z.object({
    paths: hashList,
    files: hashList,
    earlyPaths: hashList,
    sibling: z.optional(recordNameField),
    entriesOffset: countField,
    jumps: listOf(z.tuple([countField, countField])),
  }),
};

export const SKETCH_ENTRY: DocumentFormat<RecordName> = {
  noun: 'sketch entry',
  magic: 'SYSE',
  version: 1,
  schema: recordNameField,
};

/** The hashes by which a sketch is indexed and looked up. */
export function sketchSamples({
  paths,
  files,
  earlyPaths,
}: Pick<LayerSketch, 'paths' | 'files' | 'earlyPaths'>): string[] {
  return [...new Set([...paths.slice(0, 8), ...files.slice(0, 4), ...earlyPaths.slice(0, 2)])];
}
