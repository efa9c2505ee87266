import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import {
  errorMessage,
  findProgram,
  logFailure,
  makeFolder,
  type SnapyardError,
  unavailable,
} from '../../core/index.js';
import { runProgram } from '../system/run-program.js';

/** Debian's and Ubuntu's names for their newest kernel for VMs. */
const KERNEL_PACKAGES = ['linux-image-cloud-amd64', 'linux-image-virtual'];
const HOLDS_KERNEL_FILES = /^\s*(?:Pre)?Depends: (linux-(?:image|binary|modules)-(?!extra)\S+)$/gm;
const DOWNLOAD_TIMEOUT_MS = 20 * 60_000;

export function canFetchKernel(): boolean {
  return ['apt-get', 'apt-cache', 'dpkg'].every((name) => findProgram(name) !== undefined);
}

function noKernel(reason: string): SnapyardError {
  return unavailable(
    'no-kernel',
    `There is no guest kernel, and none could be fetched: ${reason}`,
    'Give one with --kernel, such as /boot/vmlinuz-VERSION. It needs ext4 and virtio over MMIO, built in or as modules.',
  );
}

async function download(folder: string, aptOptions: readonly string[], signal?: AbortSignal): Promise<void> {
  const packages = new Set<string>();
  const queue = new Set(KERNEL_PACKAGES);
  for (const name of queue) {
    // apt-cache fails on the other distribution's name.
    const listing = await runProgram('apt-cache', [...aptOptions, 'depends', name], { signal }).catch(
      logFailure(`apt does not know ${name}`, 'debug'),
    );
    for (const [, dependency = ''] of listing?.matchAll(HOLDS_KERNEL_FILES) ?? []) {
      packages.add(dependency);
      queue.add(dependency);
    }
  }
  if (packages.size === 0) throw new Error(`apt knows neither ${KERNEL_PACKAGES.join(' nor ')}.`);
  const options = { cwd: folder, signal, timeoutMs: DOWNLOAD_TIMEOUT_MS };
  await runProgram('apt-get', [...aptOptions, 'download', ...packages], options);
}

/** Unpacks the distribution's kernel packages in an empty folder, without root, and gives the kernel's path. */
export async function fetchKernel(folder: string, signal?: AbortSignal): Promise<string> {
  if (!canFetchKernel()) throw noKernel('that needs apt, as on Debian and Ubuntu.');
  try {
    await download(folder, [], signal).catch(async () => {
      // The system's package lists are missing or old, and only root may renew those.
      await makeFolder(join(folder, 'lists/partial'));
      const ownLists = ['-o', `Dir::State::Lists=${join(folder, 'lists')}`, '-o', `Dir::Cache=${folder}`];
      await runProgram('apt-get', [...ownLists, 'update'], { signal, timeoutMs: DOWNLOAD_TIMEOUT_MS });
      await download(folder, ownLists, signal);
    });
    const root = join(folder, 'root');
    for (const name of await readdir(folder)) {
      if (!name.endsWith('.deb')) continue;
      await runProgram('dpkg', ['-x', join(folder, name), root], { signal, timeoutMs: DOWNLOAD_TIMEOUT_MS });
    }
    const kernel = (await readdir(root, { recursive: true })).find((file) => /(^|\/)vmlinuz(-\d[^/]*)?$/.test(file));
    if (kernel === undefined) throw new Error('its packages hold no vmlinuz.');
    return join(root, kernel);
  } catch (error) {
    signal?.throwIfAborted();
    throw noKernel(errorMessage(error));
  }
}
