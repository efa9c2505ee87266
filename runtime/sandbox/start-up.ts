import { setMaxListeners } from 'node:events';
import { LRUCache } from 'lru-cache';
import type { NodeStorage } from '../../cache/index.js';
import type { Cleanup } from '../../core/index.js';
import { NodeClaim, sandboxPermits } from '../../repository/index.js';
import { Committer } from '../machine/committer.js';
import { openControlGroups } from '../machine/control-groups.js';
import { Host } from '../machine/host.js';
import { checkNetworkSettings } from '../network/open-network.js';
import { Capacity } from './capacity.js';
import { CommitQueue } from './commit-queue.js';
import { newSandboxId } from './new-sandbox.js';
import { NodeFolder } from './node-folder.js';
import { watchOwnership } from './ownership.js';
import { ensureRepository, recover } from './recovery.js';
import { Reserve } from './reserve.js';
import type { NodeContext } from './sandbox.js';
import { stop } from './shutdown.js';
import { endTtl } from './ttl.js';
import type { TimingEvent } from './types.js';

const DEFAULT_WARM_POOL = 2;
const IDLE_SNAPSHOTS = 32;
const REMEMBERED_TEMPLATES = 1024;
const DEFAULT_STOP_WAIT_MS = 30_000;

export interface OrchestratorOptions {
  onTiming?(event: TimingEvent): void;
  logFormat?: 'text' | 'json';
  /** How long a stop waits for commits, which the next start finishes, and tries failed pauses again. */
  stopWaitMs?: number;
  /** Keeps the work of commits off this process's thread. */
  commitsInChild?: boolean;
}

/** Puts a node together and recovers its sandboxes. `cleanup` gains the steps of a graceful stop. */
export async function startUp(
  storage: NodeStorage,
  options: OrchestratorOptions,
  cleanup: Cleanup,
  signal: AbortSignal | undefined,
): Promise<NodeContext> {
  const { onTiming = () => {}, logFormat, stopWaitMs = DEFAULT_STOP_WAIT_MS } = options;
  const { settings, repository } = storage;
  await Host.checkSupported(settings);
  checkNetworkSettings(settings);
  const folder = cleanup.use(await NodeFolder.open(settings, repository.backend.location));
  const groups = settings.cgroups === false ? undefined : cleanup.use(openControlGroups());
  const warmPool = settings.warmPool ?? DEFAULT_WARM_POOL;
  // Where the store checks no condition, only one process may write.
  const committer = cleanup.use(new Committer(storage, !!options.commitsInChild && !settings.singleWriter));
  const hostOptions = { capturesDir: folder.capturesDir, idleSnapshots: IDLE_SNAPSHOTS, warmPool, groups, logFormat };
  const host = cleanup.use(await Host.open(storage, { ...hostOptions, onObserved: (seen) => committer.learn(seen) }));
  await Promise.all([host.driver(), host.mount.attach()]);
  const reserve = cleanup.use(new Reserve(host.workspace.reservePath, settings, () => host.mount.hasStalledWrites));
  await ensureRepository(repository, folder, signal);
  const claim = cleanup.use(await NodeClaim.take(repository, folder.nodeId, folder.instance, signal));

  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  // The records that name this node are now another daemon's, so nothing more may be written.
  void claim.lost.then((error) => stopping.abort(error));
  const permits = cleanup.use(sandboxPermits(repository, newSandboxId, stopping.signal));
  cleanup.defer(() => stopping.abort());
  const node: NodeContext = {
    repository,
    permits,
    folder,
    host,
    committer,
    templates: new LRUCache({ max: REMEMBERED_TEMPLATES }),
    sandboxes: new Map(),
    onTiming,
    signal: stopping.signal,
    failed: Promise.race([claim.lost, host.mountLost]),
    capacity: new Capacity(settings, reserve),
    commits: new CommitQueue(),
    onTtlEnded: (sandbox) => void endTtl(sandbox),
  };
  await recover(node, signal);
  void watchOwnership(node);
  cleanup.defer(() => stop(node, stopWaitMs, stopping));
  return node;
}
