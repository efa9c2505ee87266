// A capture's local form: its sparse files, and a manifest that says what they lie over.
import { existsSync, linkSync, mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import * as z from 'zod/mini';
import { damaged, errorMessage, ignoring, log, mapConcurrent } from '../../core/index.js';
import {
  type DocumentFormat,
  decodeDocument,
  encodeDocument,
  KERNEL_PARTS,
  SNAPSHOT_DETAILS_FIELDS,
  type SnapshotDetails,
} from '../../formats/index.js';
import type { LayerFile } from '../block/layer.js';
import { currentBootId, syncPath } from './durability.js';
import { removeFolder } from './workspace.js';

export interface CapturedPart {
  size: number;
  /** Whether the layers lie over the parent's part. Otherwise they lie over zeros. */
  inherits: boolean;
  layers: LayerFile[];
}

export interface CaptureManifest {
  id: string;
  parentId: string | null;
  /** What `MEMORY_PARTS` lie over, when that is a blank, or the parent was a capture of the disk alone. */
  memoryParentId?: string | undefined;
  createdMs: number;
  details: SnapshotDetails;
  parts: Record<string, CapturedPart>;
}

export const MEMORY_PARTS = ['memory', ...KERNEL_PARTS];

const MANIFEST_FILE = 'manifest';
const SYNCED_FILE = 'synced';

const MANIFEST: DocumentFormat<CaptureManifest & { bootId: string }> = {
  noun: 'capture',
  magic: 'SYCP',
  version: 2,
  schema: z.object({
    id: z.string(),
    parentId: z.nullable(z.string()),
    memoryParentId: z.optional(z.string()),
    createdMs: z.number(),
    bootId: z.string(),
    details: z.object(SNAPSHOT_DETAILS_FIELDS),
    parts: z.record(
      z.string(),
      z.object({
        size: z.number(),
        inherits: z.boolean(),
        layers: z.array(
          z.object({ path: z.string(), ranges: z.array(z.object({ offset: z.number(), length: z.number() })) }),
        ),
      }),
    ),
  }),
};

function withPaths(manifest: CaptureManifest, pathOf: (path: string, name: string) => string): CaptureManifest {
  const parts = Object.entries(manifest.parts).map(([name, part]): [string, CapturedPart] => {
    const layers = part.layers.map(({ path, ranges }, index) => ({ path: pathOf(path, `${name}.${index}`), ranges }));
    return [name, { ...part, layers }];
  });
  return { ...manifest, parts: Object.fromEntries(parts) };
}

/**
 * Makes the folder, and links into it each layer that lies in `machineFolder`, so that it outlives the
 * machine. Gives the manifest with the new paths. Nothing is synced, and no step's cost grows with the data.
 */
export function writeCaptureFolder(folder: string, manifest: CaptureManifest, machineFolder: string): CaptureManifest {
  mkdirSync(folder, { mode: 0o700 });
  const stored = withPaths(manifest, (path, name) => {
    if (dirname(path) !== machineFolder) return path;
    linkSync(path, join(folder, name));
    return name;
  });
  const temporary = join(folder, `${MANIFEST_FILE}.new`);
  writeFileSync(temporary, encodeDocument(MANIFEST, { ...stored, bootId: currentBootId() }));
  renameSync(temporary, join(folder, MANIFEST_FILE));
  return withPaths(stored, (path) => resolve(folder, path));
}

/** Lets the capture outlive a loss of power too. */
export async function syncCaptureFolder(folder: string): Promise<void> {
  await mapConcurrent(await readdir(folder), 2, (name) => syncPath(join(folder, name)));
  await syncPath(folder);
  await writeFile(join(folder, SYNCED_FILE), '');
  await Promise.all([syncPath(folder), syncPath(dirname(folder))]);
}

/** It never fails, since the capture's commit stands either way and the next start clears what is left. */
export async function removeCaptureFolder(folder: string): Promise<void> {
  await removeFolder(folder).catch((error: unknown) =>
    log.warn(`${folder} could not be removed: ${errorMessage(error)}`),
  );
}

/** Undefined when there is no such capture. */
export async function readCaptureFolder(folder: string): Promise<CaptureManifest | undefined> {
  const bytes = await ignoring(['ENOENT'], readFile(join(folder, MANIFEST_FILE)));
  if (!bytes) return undefined;
  const manifest = decodeDocument(MANIFEST, bytes);
  if (manifest.bootId !== currentBootId() && !(await readdir(folder)).includes(SYNCED_FILE)) {
    const message = `The host went down before the capture ${manifest.id} had reached its disk.`;
    throw damaged('capture-not-synced', message, 'Go back to the last commit.');
  }
  return withPaths(manifest, (path) => {
    if (existsSync(resolve(folder, path))) return resolve(folder, path);
    throw damaged('capture-incomplete', `The capture ${manifest.id} has lost ${path}.`, 'Go back to the last commit.');
  });
}
