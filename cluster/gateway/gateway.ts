import { Cleanup, configureLog, type Settings, type SnapyardError, unavailable } from '../../core/index.js';
import { createApi, ensureLocalKey, HttpMetrics, KeyRing, Listener } from '../../server/index.js';
import { Link, schedulersOf } from '../link.js';
import { watchNodes } from '../node-gauge.js';
import { listenUntilStopped, type ServiceOptions } from '../run-service.js';
import type { Cluster } from './cluster.js';
import { Fleet, noNode } from './fleet.js';
import { Locator } from './locator.js';
import { Relay } from './relay.js';
import { addGatewayRoutes } from './routes.js';
import { GatewayTraffic } from './traffic.js';

const DEFAULT_ADDRESS = { host: '127.0.0.1', port: 8080 };

/** Runs a gateway until it is stopped. */
export async function runGateway(settings: Settings, options: ServiceOptions): Promise<void> {
  configureLog({ level: settings.logLevel ?? 'info', format: 'json' });
  await using cleanup = new Cleanup();
  const fleet = new Fleet(cleanup.use(new Link(settings)), schedulersOf(settings));
  const cluster: Cluster = { settings, fleet, locator: new Locator(fleet), relay: new Relay(fleet) };
  await ensureLocalKey(settings);
  const stopped = new AbortController();
  cleanup.defer(() => stopped.abort());
  await fleet.start(stopped.signal);
  void cluster.relay.watch(stopped.signal);

  const metrics = new HttpMetrics();
  watchNodes(metrics, () => fleet.all);
  const whyNotReady = (): SnapyardError | undefined => {
    if (options.signal.aborted) return unavailable('gateway-stopping', 'The gateway is stopping.', 'Use another.');
    return fleet.living.length > 0 ? undefined : noNode();
  };
  const api = createApi({ keys: new KeyRing(settings), metrics, rateLimit: settings.rateLimit, whyNotReady });
  addGatewayRoutes(api, cluster);
  const address = settings.listen ?? DEFAULT_ADDRESS;
  const listener = cleanup.use(await Listener.open({ ...settings, address, metrics, api }));
  listener.traffic.push(new GatewayTraffic(cluster));
  await listenUntilStopped(listener, options);
}
