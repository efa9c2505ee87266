import type { Context } from 'hono';
import type { Settings } from '../../core/index.js';
import type { ApiEnv } from '../../server/index.js';
import type { Fleet } from './fleet.js';
import type { Locator } from './locator.js';
import type { Relay } from './relay.js';

/** What the gateway's handlers work with. */
export interface Cluster {
  settings: Settings;
  fleet: Fleet;
  locator: Locator;
  relay: Relay;
}

/** The request has passed its route's key check and validation. */
export type Handler = (cluster: Cluster, c: Context<ApiEnv>) => Promise<Response>;
