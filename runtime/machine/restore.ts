import { abortable, present, type WorkOptions } from '../../core/index.js';
import type { SnapshotRecord } from '../../formats/index.js';
import { checkCompatible } from '../drivers/identity.js';
import { restoreNeeds } from './facts.js';
import type { Host } from './host.js';
import { Launch, type StartOptions } from './launch.js';
import type { Machine } from './machine.js';
import { ServedSnapshot } from './served-snapshot.js';

/** The guest's clock is right and its randomness is its own before this returns. */
export async function restoreMachine(
  host: Host,
  source: SnapshotRecord | ServedSnapshot,
  options: StartOptions,
  { signal }: WorkOptions,
): Promise<Machine> {
  await using launch = new Launch(host);
  const { identity, size } = restoreNeeds(source instanceof ServedSnapshot ? source.details : source);
  const serving = host.serve(source);
  const served = serving.catch(() => undefined);
  launch.defer(async () => (await served)?.[Symbol.asyncDispose]());
  // The hot set arrives while the VMM is spawned and the guest starts.
  void served.then((snapshot) => snapshot?.warm());
  // Read from the mount through an outage, the state would hold a thread of the pool for each restore.
  const fetching = served
    .then((snapshot) => snapshot && host.mount.call('fetch', snapshot.fileOf('state')))
    .catch(() => {});
  const driver = await host.driver(identity);
  checkCompatible(identity, driver.identity);

  const request = { settings: host.settings, workspace: host.workspace, size, rules: options.network };
  const slot = launch.use(await host.pool.take(driver, request, signal));
  const snapshot = await serving;
  await abortable(fetching, signal);
  const files = { memory: snapshot.pathOf('memory'), state: snapshot.pathOf('state') };
  const diskBytes = present(snapshot.partSizes.disk);
  return await launch.finish(
    {
      ...options,
      driver,
      slot,
      image: snapshot.details.image,
      origin: { snapshot, isRestored: true, baseFile: snapshot.fileOf('disk'), diskBytes },
      startVm: (disk) => slot.vmm.restore({ ...files, disk }, signal),
    },
    signal,
  );
}
