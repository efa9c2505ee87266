import { once } from 'node:events';
import { log } from '../core/index.js';
import type { Listener } from '../server/index.js';

/** How long a stop lets API calls finish. */
const SETTLE_MS = 20_000;

export interface ServiceOptions {
  /** Aborting it is a graceful stop. */
  signal: AbortSignal;
  onReady?(service: { url: string }): void;
}

export async function listenUntilStopped(listener: Listener, { signal, onReady }: ServiceOptions): Promise<void> {
  const { url } = listener;
  log.info(`Listening on ${url}`, { url });
  onReady?.({ url });
  if (!signal.aborted) await once(signal, 'abort');
  await listener.settle(SETTLE_MS);
}
