import { readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { collect, errorMessage, ignoring, log, makeFolder, type Settings } from '../core/index.js';
import { PREFIXES, type Repository } from '../repository/index.js';
import { formatAddress, parseAddress, parseAddressSetting } from './addresses.js';
import type { ClusterKey } from './cluster-key.js';
import { type Peer, peerAt } from './peer-choice.js';

export const RENEWAL_MS = 20_000;
const EXPIRY_MS = 60_000;
const LIST_LIFE_MS = 30_000;
/** The first request waits this long for the list. Later ones use whatever is known. */
const URGENT_WAIT_MS = 400;
const BULK_WAIT_MS = 5000;

/**
 * The nodes that serve peers: a static list, or entries in the repository that expire. An entry's key holds
 * the address and a proof of the secret, so one listing is all it takes.
 */
export class Members {
  #peers: Peer[] = [];
  readonly #isStatic: boolean;
  readonly #copyPath: string;
  readonly #stop = new AbortController();
  #loadedAtMs = Number.NEGATIVE_INFINITY;
  #firstLoad: { urgent: Promise<unknown>; bulk: Promise<unknown> } | undefined;

  constructor(
    { p2pPeers, stateDir }: Settings,
    private readonly repository: Repository,
    private readonly key: ClusterKey,
  ) {
    this.#isStatic = p2pPeers !== undefined;
    for (const text of p2pPeers ?? []) this.add(formatAddress(parseAddressSetting('--p2p-peers', text)));
    const cluster = key.derive('cluster', repository.backend.location).toString('hex', 0, 8);
    this.#copyPath = join(stateDir, `peers-v1-${cluster}`);
  }

  get peers(): readonly Peer[] {
    return this.#peers;
  }

  /** Looks only when it is asked, so that a process whose cache has everything makes no request. */
  async known(isUrgent: boolean): Promise<readonly Peer[]> {
    if (!this.#isStatic && performance.now() - this.#loadedAtMs > LIST_LIFE_MS) {
      this.#loadedAtMs = performance.now();
      const loading = this.#load().catch((error: unknown) => {
        if (!this.#stop.signal.aborted) log.warn(`The peers cannot be listed: ${errorMessage(error)}`);
      });
      const within = (ms: number): Promise<void> => Promise.race([loading, delay(ms, undefined, { ref: false })]);
      this.#firstLoad ??= { urgent: within(URGENT_WAIT_MS), bulk: within(BULK_WAIT_MS) };
    }
    await this.#firstLoad?.[isUrgent ? 'urgent' : 'bulk'];
    return this.#peers;
  }

  /** False when it was known. */
  add(address: string): boolean {
    if (this.#peers.some((peer) => peer.address === address)) return false;
    this.#peers = [...this.#peers, peerAt(address)];
    return true;
  }

  /** Makes or renews this node's own entry. */
  async register(address: string): Promise<void> {
    if (this.#isStatic) return;
    const { repository } = this;
    const { signal } = this.#stop;
    await repository.create(signal);
    await repository.backend.put(this.#keyOf(address), repository.describeHolder('peer'), { expendable: true, signal });
  }

  async unregister(address: string, signal: AbortSignal): Promise<void> {
    if (this.#isStatic) return;
    await rm(this.#copyPath, { force: true });
    await this.repository.backend.delete([this.#keyOf(address)], { signal });
  }

  async list(): Promise<void> {
    if (this.#isStatic) return;
    const { backend } = this.repository;
    const { signal } = this.#stop;
    const before = new Set(this.#peers);
    const [entries, nowMs] = await Promise.all([
      collect(backend.list(PREFIXES.peers, { signal })),
      backend.nowMs({ signal }),
    ]);
    const current = entries.filter(({ modifiedMs }) => nowMs - modifiedMs < EXPIRY_MS);
    const heardMeanwhile = this.#peers.filter((peer) => !before.has(peer));
    this.#adopt(current.map(({ key }) => key));
    for (const { address } of heardMeanwhile) this.add(address);
  }

  /** The daemon leaves a copy for the node's other processes, which saves each of them a listing. */
  async saveCopy(): Promise<void> {
    if (this.#isStatic) return;
    const temporary = `${this.#copyPath}.new`;
    await makeFolder(dirname(temporary));
    await writeFile(temporary, this.#peers.map(({ address }) => this.#keyOf(address)).join('\n'));
    await rename(temporary, this.#copyPath);
  }

  close(): void {
    this.#stop.abort();
  }

  async #load(): Promise<void> {
    const copy = await ignoring(['ENOENT'], stat(this.#copyPath));
    const isFresh = copy && Math.abs(Date.now() - copy.mtimeMs) < EXPIRY_MS;
    const text = isFresh ? await ignoring(['ENOENT'], readFile(this.#copyPath, 'utf8')) : undefined;
    if (text) this.#adopt(text.split('\n'));
    else await this.list();
  }

  #adopt(keys: readonly string[]): void {
    this.#peers = keys.flatMap((key) => {
      const address = Buffer.from(key.split('.')[1] ?? '', 'hex').toString();
      return parseAddress(address) && key === this.#keyOf(address) ? [peerAt(address)] : [];
    });
  }

  #keyOf(address: string): string {
    const proof = this.key.derive('entry', address).toString('hex', 0, 16);
    return `${PREFIXES.peers}v1.${Buffer.from(address).toString('hex')}.${proof}`;
  }
}
