import { hostname } from 'node:os';
import {
  badInput,
  damaged,
  errorCode,
  KiB,
  newNonce,
  notFound,
  realWorld,
  type Settings,
  type World,
} from '../core/index.js';
import { CONFIG, type Compression, decodeDocument, encodeDocument, HOLDER, versionOf } from '../formats/index.js';
import type { Backend } from './backends/backend.js';
import { type BackendOptions, openBackend } from './backends/open.js';
import { CONFIG_KEY, PREFIXES, parseSnapshotKey, RESERVE_KEY } from './keys.js';
import { PackReader } from './pages/pack-reader.js';
import { getVerified } from './verified-read.js';

/** These decide how soon a dead process stops holding data. Safety rests on none of the waits being kept. */
export interface Timing {
  heartbeatMs: number;
  markerExpiryMs: number;
  leaseRenewalMs: number;
  leaseExpiryMs: number;
  pollMs: number;
}

export const DEFAULT_TIMING: Timing = {
  heartbeatMs: 5_000,
  markerExpiryMs: 30_000,
  leaseRenewalMs: 60_000,
  leaseExpiryMs: 300_000,
  pollMs: 200,
};

export const LEAST_RESERVE_BYTES = 256 * KiB;

/** A backend, and what every operation on it needs. The operations are functions that take it. */
export class Repository implements AsyncDisposable {
  readonly packs: PackReader;
  /** Sees each pack that a commit has stored. */
  onPackStored: ((bytes: Buffer) => void) | undefined;
  /** The config's version when it was last read. Undefined until the repository is known to exist. */
  format: number | undefined;

  constructor(
    readonly backend: Backend,
    readonly world: World = realWorld,
    readonly timing: Timing = DEFAULT_TIMING,
    readonly compression?: Compression,
  ) {
    this.packs = new PackReader(backend);
  }

  get isFolder(): boolean {
    return this.backend.location.startsWith('/');
  }

  /** False while the place is empty. It throws when the place holds a newer format, or something else. */
  async exists(signal?: AbortSignal): Promise<boolean> {
    if (await this.#hasConfig(signal)) return true;
    const found = await this.#findAnything(signal);
    if (found === undefined) return false;
    // Another first writer may have just made it.
    if (await this.#hasConfig(signal)) return true;
    const { location } = this.backend;
    if (await this.#holdsSnapshots(signal)) {
      throw damaged('missing-config', `${location} has lost its config object.`, 'Run snapyard check --repair.');
    }
    throw badInput(
      'not-a-repository',
      `${location} is not a snapyard repository, and holds something else (${found}).`,
      'Name an empty or new folder or prefix.',
    );
  }

  /** For work that would seem to succeed on a mistyped or unmounted place. */
  async require(signal?: AbortSignal): Promise<void> {
    if (await this.exists(signal)) return;
    throw notFound('no-repository', `There is no repository at ${this.backend.location}.`, 'Check --repo.');
  }

  /** The first write creates the repository. */
  async create(signal?: AbortSignal): Promise<void> {
    if (await this.exists(signal)) return;
    const isOurs = await this.backend.create(CONFIG_KEY, this.newConfig(), { signal });
    if (isOurs && this.isFolder) {
      await this.backend.put(RESERVE_KEY, this.world.randomBytes(LEAST_RESERVE_BYTES), { signal, expendable: true });
    }
    if (isOurs) this.format = CONFIG.version;
    else await this.readConfig(signal);
  }

  newConfig(format = CONFIG.version): Buffer {
    return encodeDocument({ ...CONFIG, version: format }, { id: newNonce(this.world) });
  }

  async readConfig(signal?: AbortSignal): Promise<{ id: string; format: number } | undefined> {
    const decode = (bytes: Buffer): { id: string; format: number } => ({
      ...decodeDocument(CONFIG, bytes),
      format: versionOf(bytes),
    });
    const config = await getVerified(this.backend, CONFIG_KEY, decode, { signal });
    this.format = config?.format ?? this.format;
    return config;
  }

  /** The content of a lease, a marker or a heartbeat. */
  describeHolder(purpose: string): Buffer {
    return encodeDocument(HOLDER, { host: hostname(), pid: process.pid, purpose });
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    return this.backend[Symbol.asyncDispose]();
  }

  async #findAnything(signal?: AbortSignal): Promise<string | undefined> {
    try {
      for await (const { key } of this.backend.list('', { signal })) return key;
      return undefined;
    } catch (error) {
      if (errorCode(error) === 'linked-folder') return 'a link to a folder';
      throw error;
    }
  }

  async #holdsSnapshots(signal?: AbortSignal): Promise<boolean> {
    for await (const { key } of this.backend.list(PREFIXES.snapshots, { signal }))
      return parseSnapshotKey(key) !== undefined;
    return false;
  }

  async #hasConfig(signal?: AbortSignal): Promise<boolean> {
    return this.format !== undefined || (await this.readConfig(signal)) !== undefined;
  }
}

/** Makes no request yet. */
export async function openRepository(settings: Settings, options?: BackendOptions): Promise<Repository> {
  return new Repository(await openBackend(settings, options), realWorld, DEFAULT_TIMING, settings.compression);
}
