// What a process serves, as plain data. Its owner keeps this, and gives it to the next process if that one dies.

import type { Limits } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { ForeignDisk } from './foreign-disk.js';
import type { LayerFile } from './layer.js';
import type { UpperFiles } from './upper.js';

/** Layers over another served file, or over zeros. */
export interface LayeredFile {
  name: string;
  size: number;
  below?: string | undefined;
  layers: LayerFile[];
}

/** A served file, or a local one. */
export type ModulesSource = { file: string } | { path: string };

/** Each part is the file `name` followed by its own name. Files that exist go on, with this source. */
export interface SnapshotEntry {
  kind: 'snapshot';
  name: string;
  record: SnapshotRecord;
  recordsTouches: boolean;
}

export interface DeviceOptions {
  modules?: ModulesSource | undefined;
  limits?: Limits | undefined;
  /** What the log calls the VM. */
  owner?: string | undefined;
}

export interface DeviceEntry extends DeviceOptions {
  kind: 'device';
  name: string;
  /** A read-only file, and the uppers over it, lowest first. */
  disks: Array<{ base: string; uppers: UpperFiles[] }>;
  allowedOverflowBytes: number;
}

export type Entry =
  | SnapshotEntry
  | DeviceEntry
  | ({ kind: 'layers' } & LayeredFile)
  | { kind: 'foreign'; name: string; disk: ForeignDisk };

/** The id of each file, by its name. */
export type FileIds = Map<string, number>;

export function filesOf(entry: Entry): string[] {
  return entry.kind === 'snapshot' ? Object.keys(entry.record.parts).map((part) => entry.name + part) : [entry.name];
}

export class Layout {
  readonly ids: FileIds = new Map();
  readonly #byFile = new Map<string, Entry>();
  #lastId = 0;

  /** Each comes after what it lies on. Layers are added in that order, and only devices ever change their base. */
  get entries(): Entry[] {
    const all = [...new Set(this.#byFile.values())];
    const rank = ({ kind }: Entry): number => ['layers', 'device'].indexOf(kind);
    return all.sort((a, b) => rank(a) - rank(b));
  }

  idsFor(entry: Entry): FileIds {
    return new Map(filesOf(entry).map((name) => [name, this.ids.get(name) ?? ++this.#lastId]));
  }

  add(entry: Entry, ids: FileIds): void {
    for (const [name, id] of ids) {
      this.#byFile.set(name, entry);
      this.ids.set(name, id);
    }
  }

  device(name: string): DeviceEntry | undefined {
    const entry = this.#byFile.get(name);
    return entry?.kind === 'device' ? entry : undefined;
  }

  remove(name: string): void {
    this.#byFile.delete(name);
    this.ids.delete(name);
  }
}
