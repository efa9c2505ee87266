// What the cache holds, for people. Reading never depends on any of it.
import { lstat, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod/mini';
import { blake3Hex, ignoring, mapConcurrent, type Settings } from '../../core/index.js';
import {
  bytesField,
  countField,
  type DocumentFormat,
  decodeDocument,
  encodeDocument,
  ifReadable,
  RECORD,
  type SnapshotRecord,
  sharedLayersOf,
} from '../../formats/index.js';
import { DiskCache } from '../disk/disk-cache.js';
import { ITEM_KINDS } from '../disk/items.js';
import { LocalData } from '../fetch/local-data.js';
import { measureCoverage, wholeSnapshot } from '../fetch/needs.js';
import { keptHead } from '../hot-set/heads.js';

const BLOCK_BYTES = 512;

interface Note {
  record: Buffer;
  name?: string;
  notedMs: number;
}

function noteFormat(): DocumentFormat<Note> {
  const schema = z.object({ record: bytesField, name: z.optional(z.string()), notedMs: countField });
  return { noun: 'cached snapshot', magic: 'SYCS', version: 1, schema };
}

export function noteSnapshot(disk: DiskCache, record: SnapshotRecord, name: string | undefined): void {
  const item = { kind: 'snapshot', digest: blake3Hex(Buffer.from(record.id + record.nonce + (name ?? ''))) } as const;
  if (disk.has(item, 'reuse')) return;
  const bytes = encodeDocument(noteFormat(), { record: encodeDocument(RECORD, record), name, notedMs: Date.now() });
  disk.put([{ ...item, bytes }], 'hot');
}

export interface CachedSnapshot {
  id: string;
  /** The names by which it was asked for. They may have moved since. */
  names: string[];
  /** The stored size of what is here. Snapshots that share data each count it. */
  cachedBytes: number;
  /** All of it can be read without a request. */
  complete: boolean;
  /** So can all that its hot set lists. False without a hot set. */
  hot: boolean;
  /** The prefixes of layers that it shares with its siblings, the lowest first. */
  layers: string[];
}

/** The snapshots that were read on this node, the latest first. */
export async function listCachedSnapshots(settings: Settings): Promise<CachedSnapshot[]> {
  using disk = new DiskCache(settings);
  const notes = [...disk.survey(ITEM_KINDS.snapshot)].flatMap(({ read }) => ifReadable(() => decodeNote(read())) ?? []);
  const snapshots = new Map<string, { record: SnapshotRecord; names: string[] }>();
  for (const { record, name } of notes.sort((a, b) => b.notedMs - a.notedMs)) {
    const snapshot = snapshots.get(record.id) ?? { record, names: [] };
    if (name !== undefined && !snapshot.names.includes(name)) snapshot.names.push(name);
    snapshots.set(record.id, snapshot);
  }
  const local = new LocalData(disk, 'pass');
  return await mapConcurrent([...snapshots.values()], 1, async ({ record, names }) => {
    const touches = keptHead(disk, record, 'pass')?.touches;
    const hot = touches !== undefined && (await measureCoverage(local, record, [touches])).complete;
    const layers = sharedLayersOf(record).map(({ id }) => id);
    return { id: record.id, names, ...(await measureCoverage(local, record, wholeSnapshot(record))), hot, layers };
  });
}

function decodeNote(bytes: Buffer | undefined): (Omit<Note, 'record'> & { record: SnapshotRecord }) | undefined {
  const note = bytes && decodeDocument(noteFormat(), bytes);
  return note && { ...note, record: decodeDocument(RECORD, note.record) };
}

export interface CacheStats {
  directory: string;
  boundBytes: number;
  /** Disk blocks in use. */
  usedBytes: number;
  kinds: Record<string, { count: number; bytes: number }>;
}

export async function cacheStats(settings: Settings): Promise<CacheStats> {
  using disk = new DiskCache(settings);
  const kinds = new Map<number, { count: number; bytes: number }>();
  for (const { key, length } of disk.survey()) {
    const kind = key[3];
    const { count, bytes } = kinds.get(kind) ?? { count: 0, bytes: 0 };
    kinds.set(kind, { count: count + 1, bytes: bytes + length });
  }
  const named = Object.entries(ITEM_KINDS).map(([name, kind]) => [name, kinds.get(kind) ?? { count: 0, bytes: 0 }]);
  const usedBytes = await blocksUnder(disk.folder);
  return { directory: settings.cacheDir, boundBytes: disk.boundBytes, usedBytes, kinds: Object.fromEntries(named) };
}

/** Gives the bytes that it freed. Processes that are reading go on, and fetch again what they need. */
export async function clearCache(settings: Settings): Promise<number> {
  using disk = new DiskCache(settings);
  const before = await blocksUnder(disk.folder);
  disk.clear();
  return Math.max(0, before - (await blocksUnder(disk.folder)));
}

/** Files may be evicted while they are being counted. */
async function blocksUnder(folder: string): Promise<number> {
  const sizes = await mapConcurrent((await ignoring(['ENOENT', 'ENOTDIR'], readdir(folder))) ?? [], 8, async (name) => {
    const entry = await ignoring(['ENOENT'], lstat(join(folder, name)));
    return entry?.isDirectory() ? blocksUnder(join(folder, name)) : (entry?.blocks ?? 0) * BLOCK_BYTES;
  });
  return sizes.reduce((sum, bytes) => sum + bytes, 0);
}
