// Only files of the guest's kernel are used, so this works with the agent in any snapshot.
import { KiB, MiB } from '../../core/index.js';
import { GuestError } from './errors.js';
import type { GuestFiles } from './files.js';
import { numbersAfter } from './metrics.js';

/** Free runs of 64 KiB are handed back, and not only those of 2 MiB, which a guest that has worked has few of. */
const REPORTED_ORDER = 4;
const PAGES_AND_INODES = 3;

/** All of an idle guest's cache is cold, but for what its processes have mapped. */
export async function dropColdCache(files: GuestFiles, isIdle: boolean): Promise<void> {
  const tune = async (path: string, value: number): Promise<void> => {
    try {
      // A write alone would make the file, if the guest has unmounted what holds it.
      await files.stat(path);
      await files.write(path, Buffer.from(String(value)));
    } catch (error) {
      // Its kernel lacks that, or has freed less than was asked.
      if (!(error instanceof GuestError)) throw error;
    }
  };
  await tune('/sys/module/page_reporting/parameters/page_reporting_order', REPORTED_ORDER);
  if (isIdle) return void (await tune('/proc/sys/vm/drop_caches', PAGES_AND_INODES));
  // The inactive list has what was used only once, or not for long. Linux 5.19 can be asked to free just that.
  const [coldKiB = 0] = numbersAfter('Inactive\\(file\\):', String(await files.readFile('/proc/meminfo', MiB)));
  await tune('/sys/fs/cgroup/memory.reclaim', coldKiB * KiB);
}
