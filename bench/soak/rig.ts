import { join } from 'node:path';
import type { Cleanup } from '../../core/index.js';
import { enterOwnHost } from '../../test/runtime/own-host.js';
import { commandLine } from '../../test/support/cli.js';
import { wholeKernel } from '../../test/support/kernel.js';
import { obtainMinio } from '../../test/support/minio.js';
import { adoptOrphans } from '../processes.js';
import type { Journal } from './journal.js';
import { Node } from './node.js';
import { folderStore, type Store, s3Store } from './store.js';
import { Volume } from './volume.js';

/** Small enough that the caches evict all through a long run. */
const CACHE_SIZE = '64M';

export const STORE_KINDS = ['folder', 's3'] as const;

export interface Setting {
  folder: string;
  kernel: string;
  storeKind: (typeof STORE_KINDS)[number];
  journal: Journal;
  /** Takes the volumes, which outlive the nodes so that what those leave can be seen. */
  volumes: Cleanup;
}

/** Two nodes on one repository, and a third home in which commands run. */
export interface Rig {
  folder: string;
  journal: Journal;
  store: Store;
  /** Its daemon is never killed, so that its memory and descriptors can be judged. */
  steady: Node;
  victim: Node;
  nodes: Node[];
  cli: ReturnType<typeof commandLine>;
}

/** Moves this process to a network namespace with no route out, once all that it needs has been fetched. */
export async function isolate(): Promise<{ kernel: string }> {
  const kernel = await wholeKernel();
  await obtainMinio();
  enterOwnHost();
  adoptOrphans();
  return { kernel };
}

export async function openRig(
  { folder, kernel, storeKind, journal, volumes }: Setting,
  cleanup: Cleanup,
): Promise<Rig> {
  const mount = async (name: string): Promise<Volume> =>
    volumes.use(await Volume.mount(join(folder, name, 'state'), join(folder, `${name}.ext4`)));
  const store = storeKind === 's3' ? await s3Store(cleanup) : folderStore(await mount('store'));
  const variables = {
    ...store.variables,
    SNAPYARD_KERNEL: kernel,
    SNAPYARD_CACHE_SIZE: CACHE_SIZE,
  };
  const startNode = async (id: string, port: number): Promise<Node> => {
    const home = join(folder, id);
    const limits = { SNAPYARD_WARM_POOL: '1', SNAPYARD_MAX_MEMORY: '64G' };
    const { env } = commandLine(home, { ...variables, ...limits, SNAPYARD_LISTEN: `127.0.0.1:${port}` });
    const node = cleanup.use(new Node(id, home, await mount(id), env, journal));
    await node.client();
    return node;
  };
  const steady = await startNode('steady', 8001);
  const victim = await startNode('victim', 8002);
  const cli = commandLine(join(folder, 'commands'), variables);
  return { folder, journal, store, steady, victim, nodes: [steady, victim], cli };
}
