import { unavailable } from '../core/index.js';
import { Repository } from './repository.js';

/** A shared folder that is not mounted looks empty. Call this before taking what is missing for removed or damaged. */
export async function refuseIfVanished({ backend }: Repository, signal?: AbortSignal): Promise<void> {
  if (await new Repository(backend).exists(signal)) return;
  throw unavailable('store-away', `${backend.location} has vanished.`, 'Mount it again.');
}
