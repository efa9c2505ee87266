import { badInput, configureLog, log, type Settings } from '../../core/index.js';
import { createApi, HttpMetrics, KeyRing, Listener } from '../../server/index.js';
import { CallServer } from '../calls.js';
import { Link } from '../link.js';
import { watchNodes } from '../node-gauge.js';
import { SCHEDULER_CALLS as CALLS } from '../protocol.js';
import { listenUntilStopped, type ServiceOptions } from '../run-service.js';
import { Rehoming } from './rehoming.js';
import { Roster } from './roster.js';

const DEFAULT_ADDRESS = { host: '127.0.0.1', port: 9090 };
const DEFAULT_NODE_TIMEOUT_MS = 30_000;
const LEAST_NODE_TIMEOUT_MS = 1000;
const MOST_NODE_TIMEOUT_MS = 86_400_000;

/** Runs a scheduler until it is stopped. */
export async function runScheduler(settings: Settings, options: ServiceOptions): Promise<void> {
  configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
  const { nodeTimeout: timeoutMs = DEFAULT_NODE_TIMEOUT_MS, listen: address = DEFAULT_ADDRESS } = settings;
  if (timeoutMs < LEAST_NODE_TIMEOUT_MS || timeoutMs > MOST_NODE_TIMEOUT_MS) {
    throw badInput('bad-setting', '--node-timeout is out of range.', 'Give 1s to 1d.');
  }
  await using link = new Link(settings);
  const roster = new Roster(timeoutMs);
  const rehoming = new Rehoming(roster, link);
  const calls = new CallServer(link.secret);
  calls.on(CALLS.heartbeat, ({ facts, holdings }) => {
    if ((roster.statusOf(facts.id)?.state ?? 'dead') === 'dead') log.info('A node has joined.', { nodeId: facts.id });
    return { timeoutMs, hasHoldings: roster.hear(facts, holdings) };
  });
  calls.on(CALLS.nodes, ({ only }) => {
    const nodes = only === undefined ? roster.statuses() : [roster.statusOf(only) ?? []].flat();
    return { nodes, isComplete: roster.isComplete, isSettled: only === undefined && rehoming.isSettled };
  });
  calls.on(CALLS.place, ({ needs, except }) => roster.place(needs, except));

  const metrics = new HttpMetrics();
  watchNodes(metrics, () => roster.statuses());
  const api = createApi({ keys: new KeyRing(settings), metrics, whyNotReady: () => undefined });
  await using listener = await Listener.open({ ...settings, address, metrics, api });
  listener.traffic.push(calls);
  void rehoming.run(options.signal);
  await listenUntilStopped(listener, options);
}
