import { join } from 'node:path';
import { log } from '../core/index.js';
import type { Repository } from '../repository/index.js';
import type { Invocation } from './action.js';

/** A mistyped or unmounted place looks empty. Only the default one is expected to be so at first. */
export async function warnIfMissing(repository: Repository, { settings, signal }: Invocation): Promise<void> {
  if (settings.repo === join(settings.dataDir, 'repository') || (await repository.exists(signal))) return;
  log.warn(`There is no repository at ${repository.backend.location} yet.`);
}
