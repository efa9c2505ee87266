import { abortable, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import type { Vm } from '../drivers/driver.js';
import { checkCompatible } from '../drivers/identity.js';
import { restoreNeeds } from './facts.js';
import type { Host } from './host.js';
import { Launch, type StartOptions } from './launch.js';
import type { Machine } from './machine.js';
import { type Origin, originOf } from './origin.js';
import { ServedSnapshot } from './served-snapshot.js';

/**
 * The guest's clock is right and its randomness is its own before this returns.
 * A blank has no disks of its own, so `openDisks` gives them.
 */
export async function restoreMachine(
  host: Host,
  source: SnapshotRecord | ServedSnapshot,
  options: StartOptions,
  { signal }: WorkOptions,
  openDisks?: (launch: Launch) => Promise<Origin>,
): Promise<Machine> {
  await using launch = new Launch(host);
  const { identity, size } = restoreNeeds(source instanceof ServedSnapshot ? source.details : source);
  const serving = host.serve(source);
  const served = serving.catch(() => undefined);
  launch.defer(async () => (await served)?.[Symbol.asyncDispose]());
  // The hot set arrives while the VMM is spawned and the guest starts.
  void served.then((snapshot) => {
    void snapshot?.warm();
    snapshot?.loadWorkingSets();
  });
  // Read from the mount through an outage, the state would hold a thread of the pool for each restore.
  const fetching = served
    .then((snapshot) => snapshot && host.mount.call('fetch', snapshot.fileOf('state')))
    .catch(() => {});
  const driver = await host.driver(identity);
  checkCompatible(identity, driver.identity);

  const disks = await openDisks?.(launch);

  const request = {
    settings: host.settings,
    workspace: host.workspace,
    groups: host.groups,
    size,
    rules: options.network,
  };
  const slot = launch.use(await host.pool.take(driver, request, signal));
  const memory = await serving;
  await abortable(fetching, signal);
  const origin = { ...(disks ?? { ...originOf(memory), keepsKernel: true }), memory };
  const files = { memory: memory.pathOf('memory'), state: memory.pathOf('state') };
  const startVm = (disk: string): Promise<Vm> => slot.vmm.restore({ ...files, disk }, signal, options.mayRun);
  return await launch.finish({ ...options, driver, slot, origin, startVm }, signal);
}
