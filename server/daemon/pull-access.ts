import type { Settings } from '../../core/index.js';
import { isOnUnlistedLocalPort } from '../../registry/index.js';
import { HttpError } from '../http/failures.js';
import { type Caller, hasRole } from '../keys/key-ring.js';

/** The host itself would make the request, in plain HTTP. */
export function checkMayPull(caller: Caller, image: string, settings: Settings): void {
  if (hasRole(caller, 'admin') || !isOnUnlistedLocalPort(image, settings)) return;
  const hint = 'Use an admin key, or name that registry in --insecure-registries.';
  throw new HttpError(403, 'forbidden', "This key may not pull from the server's own ports.", hint);
}
