import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { announceDaemon } from '../../client/index.js';
import { Cleanup, configureLog, log, type Settings, type SnapyardError, unavailable } from '../../core/index.js';
import { openNode, servePeers } from '../../node/index.js';
import { openRepository } from '../../repository/index.js';
import {
  askForShortSlices,
  keepReturningFreedMemory,
  Orchestrator,
  stateDirFull,
  type TimingEvent,
} from '../../runtime/index.js';
import { type Api, createApi } from '../http/api.js';
import { HttpMetrics } from '../http/http-metrics.js';
import { Listener } from '../http/listener.js';
import { Jobs } from '../jobs/jobs.js';
import { prunePolicyOf, schedulePrune } from '../jobs/prune-schedule.js';
import { ensureLocalKey } from '../keys/key-files.js';
import { type Caller, KeyRing } from '../keys/key-ring.js';
import { RecentStarts } from '../status-page/recent-starts.js';
import { StatusReporter } from '../status-page/reporter.js';
import { addStatusRoute } from '../status-page/route.js';
import { Builds } from '../templates/builds.js';
import { Uploads } from '../templates/uploads.js';
import { SandboxTraffic } from '../traffic/sandbox-traffic.js';
import { addCatalogueRoutes } from './catalogue-handlers.js';
import type { Daemon } from './daemon.js';
import { addFileRoutes } from './file-handlers.js';
import { addJobRoutes } from './job-handlers.js';
import { NodeMetrics } from './node-metrics.js';
import { sandboxSourceOf } from './node-sandboxes.js';
import { addRepositoryRoutes } from './repository-handlers.js';
import { addSandboxRoutes } from './sandbox-handlers.js';
import { addSnapshotRoutes } from './snapshot-handlers.js';
import { addTemplateRoutes } from './template-handlers.js';

const DEFAULT_ADDRESS = { host: '127.0.0.1', port: 8000 };
/** How long a stop lets API calls finish before it pauses the sandboxes. */
const SETTLE_MS = 5000;

/** A daemon's part in a cluster. */
export interface ClusterMembership {
  /** Whom a gateway vouches for, having checked the key. */
  callerOf(request: IncomingMessage): Caller | undefined;
  /** Disposing of the result drains the node, so that others can go on with its sandboxes. */
  join(daemon: Daemon, listener: Listener): Promise<AsyncDisposable>;
}

export interface ServeOptions {
  membership?: ClusterMembership;
  /** Aborting it is a graceful stop, which pauses every sandbox. */
  signal: AbortSignal;
  onReady?(daemon: { url: string; nodeId: string }): void;
}

function notReady(state: 'starting' | 'draining' | 'stopping'): SnapyardError {
  return unavailable(`node-${state}`, `The daemon is ${state}.`, 'Try again shortly, or use another node.');
}

/** Runs the node daemon until it is stopped. It listens first, so that it is seen alive during a long recovery. */
export async function serve(settings: Settings, { membership, signal, onReady }: ServeOptions): Promise<void> {
  configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
  const prunePolicy = prunePolicyOf(settings);
  const metrics = new HttpMetrics();
  const nodeMetrics = new NodeMetrics(metrics.registry);
  const keys = new KeyRing(settings);
  let closedFor: SnapyardError | undefined = notReady('starting');
  const newApi = (whyUnfit: () => SnapyardError | undefined): Api =>
    createApi({
      keys,
      vouchedFor: (request) => membership?.callerOf(request),
      metrics,
      rateLimit: settings.rateLimit,
      whyClosed: () => closedFor,
      whyNotReady: () => closedFor ?? whyUnfit(),
    });

  await using cleanup = new Cleanup();
  const address = settings.listen ?? DEFAULT_ADDRESS;
  const listener = cleanup.use(await Listener.open({ ...settings, address, metrics, api: newApi(() => undefined) }));
  const starts = new RecentStarts();
  const onTiming = (event: TimingEvent): void => {
    nodeMetrics.observeTiming(event);
    starts.record(event);
  };
  const stopWaitMs = settings.stopWait;
  const node = cleanup.use(await openNode(settings, await openRepository(settings, { writesInChild: true })));
  // What may be slow to end is waited for only after the sandboxes have been paused.
  const afterPausing = cleanup.use(new Cleanup());
  const sandboxes = cleanup.use(
    await Orchestrator.open(node, { onTiming, logFormat: 'json', stopWaitMs, commitsInChild: true }, signal),
  );
  // Only now is this known to be the home's one daemon.
  await ensureLocalKey(settings);
  const peers = await servePeers(node, address.host);
  if (peers) nodeMetrics.watchPeers(afterPausing.use(peers));
  const jobs = afterPausing.use(new Jobs(node, (job) => nodeMetrics.observeJob(job)));
  cleanup.defer(() => void jobs[Symbol.asyncDispose]());
  const uploads = await Uploads.open(settings);
  const status = cleanup.use(new StatusReporter(settings, sandboxes, starts));
  const daemon: Daemon = {
    node,
    sandboxes,
    jobs,
    uploads,
    status,
    starts,
    builds: new Builds(jobs),
    isMember: !!membership,
  };
  nodeMetrics.watch(daemon, await node.cache());
  cleanup.defer(schedulePrune(jobs, settings.pruneInterval, prunePolicy));

  const api = newApi(() => {
    const { isDraining, isDiskFull } = sandboxes.fitness();
    if (isDraining) return notReady('draining');
    return isDiskFull ? stateDirFull(settings.stateDir) : undefined;
  });
  for (const add of [
    addSandboxRoutes,
    addSnapshotRoutes,
    addTemplateRoutes,
    addCatalogueRoutes,
    addRepositoryRoutes,
    addFileRoutes,
    addJobRoutes,
  ]) {
    add(api, daemon);
  }
  addStatusRoute(api, () => status.report({ hasRepository: true }));
  listener.traffic.push(new SandboxTraffic(sandboxSourceOf(sandboxes)));
  cleanup.use(await announceDaemon(settings, listener.url));
  askForShortSlices();
  cleanup.defer(keepReturningFreedMemory());
  listener.api = api;
  closedFor = undefined;
  const joined = membership && cleanup.use(await membership.join(daemon, listener));
  log.info(`Listening on ${listener.url}`, { url: listener.url, nodeId: sandboxes.id, repository: settings.repo });
  onReady?.({ url: listener.url, nodeId: sandboxes.id });

  const stopped = signal.aborted ? undefined : once(signal, 'abort').then(() => undefined);
  const failure = await Promise.race([stopped, sandboxes.failed]);
  // A member drains while its API still answers.
  if (!failure) await joined?.[Symbol.asyncDispose]();
  closedFor = notReady('stopping');
  log.info('Stopping');
  await listener.settle(SETTLE_MS);
  if (failure) throw failure;
}
