// What a local file needs in order to be trusted after a loss of power.
import { readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';

/** Changes whenever the host starts. What was written but not synced is good only within one boot. */
export function currentBootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'latin1').trim();
}

export async function syncPath(path: string): Promise<void> {
  const file = await open(path, 'r');
  await file.sync().finally(() => file.close());
}
