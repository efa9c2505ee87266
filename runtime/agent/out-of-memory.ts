import { abortable, errorMessage, log, MiB } from '../../core/index.js';
import { GuestFiles } from './files.js';
import type { ConnectionPool } from './pool.js';

const LOG_TIMEOUT_MS = 3000;
const MAX_LOG_BYTES = 4 * MiB;

/**
 * Whether the guest's kernel has killed a command for lack of memory, as its log tells. A shell outlives a child that
 * is killed, and passes on its status, so `orLater` also counts the processes that started after the command.
 */
export async function wasKilledForMemory(pool: ConnectionPool, pid: number, orLater: boolean): Promise<boolean> {
  const signal = AbortSignal.timeout(LOG_TIMEOUT_MS);
  try {
    await using files = await abortable(GuestFiles.open(pool, { signal }), signal);
    const kills = String(await files.readFile('/dev/kmsg', MAX_LOG_BYTES)).matchAll(
      /of memory.{0,40}: Killed process (\d+)/g,
    );
    return [...kills].some(([, killed]) => (orLater ? Number(killed) > pid : Number(killed) === pid));
  } catch (error) {
    log.debug('The log of the guest’s kernel could not be read.', { reason: errorMessage(error) });
    return false;
  }
}
