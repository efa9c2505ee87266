import type { IncomingMessage } from 'node:http';
import { Cleanup, errorCode, errorMessage, log, retry, type Settings } from '../../core/index.js';
import { formatAddress, reachableHost } from '../../p2p/index.js';
import { writeMember } from '../../repository/index.js';
import type { Caller, ClusterMembership, Daemon, Listener } from '../../server/index.js';
import { CallServer } from '../calls.js';
import { Link, type Member, schedulersOf } from '../link.js';
import { NODE_CALLS } from '../protocol.js';
import { Adoption } from './adoption.js';
import { addAnswers } from './answers.js';
import { Heartbeats } from './heartbeats.js';
import { NodeReport } from './report.js';

const DEFAULT_DRAIN_TIMEOUT_MS = 60_000;

/** It is made before the daemon starts, so that bad settings are refused at once. */
export class Membership implements ClusterMembership {
  readonly #link: Link;
  readonly #schedulers: Member[];
  #nodeId: string | undefined;

  constructor(private readonly settings: Settings) {
    this.#link = new Link(settings);
    this.#schedulers = schedulersOf(settings);
  }

  callerOf(request: IncomingMessage): Caller | undefined {
    return this.#link.secret.voucherOf(request, this.#nodeId)?.caller;
  }

  async join(daemon: Daemon, listener: Listener): Promise<AsyncDisposable> {
    const { settings } = this;
    const { sandboxes: node } = daemon;
    const link = this.#link;
    const { host, port } = listener.address;
    const scheme = settings.tlsCert ? 'https' : 'http';
    const url = settings.advertise ?? `${scheme}://${formatAddress({ host: reachableHost(host), port })}`;
    await writeMember(node.repository, node.id, { clusterId: link.secret.clusterId, url });
    this.#nodeId = node.id;

    const heartbeats = new Heartbeats(node, new NodeReport(settings, node, url, daemon.starts), link, this.#schedulers);
    const adoption = new Adoption(node, link, this.#schedulers);
    const drain = async (signal?: AbortSignal): Promise<object> => {
      await Promise.all([node.drain(signal), heartbeats.beatNow()]);
      await heartbeats.beatNow();
      return {};
    };
    const calls = new CallServer(link.secret, node.id);
    addAnswers(calls, daemon, heartbeats, link.secret.clusterId);
    calls.on(NODE_CALLS.adopt, ({ id, from }) => adoption.adopt(id, from));
    calls.on(NODE_CALLS.status, (scope) => daemon.status.report(scope));
    calls.on(NODE_CALLS.drain, () => drain());
    listener.traffic.push(calls);

    const cleanup = new Cleanup();
    const stopping = new AbortController();
    cleanup.use(link);
    cleanup.defer(() => stopping.abort());
    cleanup.defer(async () => {
      const signal = AbortSignal.timeout(settings.drainTimeout ?? DEFAULT_DRAIN_TIMEOUT_MS);
      // The stop would lose a guest that waits for the store, so it gets all of this time.
      const onFailure = (error: unknown): undefined => {
        if (errorCode(error) !== 'vm-stalled') throw error;
      };
      await retry(() => drain(signal), { firstPauseMs: 0, onFailure, signal }).catch((error: unknown) => {
        log.warn(`The node stops before it has drained: ${errorMessage(error)}`);
      });
    });
    heartbeats.start(stopping.signal);
    return cleanup;
  }
}
