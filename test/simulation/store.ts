import type { ListedObject, StagedWrite } from '../../repository/index.js';

interface Stored {
  bytes: Buffer;
  modifiedMs: number;
  version: string;
  stamp: string;
}

/** The store's state. Each method is one atomic step of a real store. */
export class Store {
  readonly objects = new Map<string, Stored>();
  readonly staged = new Map<string, StagedWrite & { bytes: Buffer }>();
  capacityBytes = Number.POSITIVE_INFINITY;
  /** When the last write of a sandbox's record that is in flight will land. */
  quietAtMs = 0;
  #counter = 0;

  constructor(private readonly clock: { nowMs: number }) {}

  get usedBytes() {
    return [...this.objects.values(), ...this.staged.values()].reduce((sum, { bytes }) => sum + bytes.length, 0);
  }

  #checkRoom(bytes: Buffer) {
    if (Number.isFinite(this.capacityBytes) && this.usedBytes + bytes.length > this.capacityBytes) {
      throw Object.assign(new Error('ENOSPC: no space left on device'), { code: 'ENOSPC' });
    }
  }

  put(key: string, bytes: Buffer) {
    this.#checkRoom(bytes);
    const version = String(++this.#counter);
    this.objects.set(key, { bytes, modifiedMs: this.clock.nowMs, version, stamp: version });
    return version;
  }

  replace(key: string, bytes: Buffer, version: string | undefined) {
    return this.objects.get(key)?.version === version ? this.put(key, bytes) : undefined;
  }

  stage(key: string, bytes: Buffer) {
    this.#checkRoom(bytes);
    const write = { key, token: String(++this.#counter), startedMs: this.clock.nowMs };
    this.staged.set(write.token, { ...write, bytes });
    return write;
  }

  complete(token: string) {
    const write = this.staged.get(token);
    this.staged.delete(token);
    if (write) this.put(write.key, write.bytes);
    return write !== undefined;
  }

  keys(prefix: string) {
    return [...this.objects.keys()].filter((key) => key.startsWith(prefix)).sort();
  }

  /** One page of a listing. The store may change between pages. */
  page(prefix: string, after: string, limit: number): ListedObject[] {
    const keys = this.keys(prefix).filter((key) => key > after);
    return keys.slice(0, limit).map((key) => {
      const { bytes, modifiedMs, stamp } = this.objects.get(key)!;
      return { key, size: bytes.length, modifiedMs, stamp };
    });
  }
}
