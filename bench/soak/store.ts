// Where the soak's repository lies.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { type Cleanup, collect } from '../../core/index.js';
import { FaultProxy } from '../../test/support/fault-proxy.js';
import { startMinio } from '../../test/support/minio.js';
import type { Volume } from './volume.js';

export interface Store {
  /** These lead a command to the repository. */
  variables: Record<string, string>;
  /** Stops it answering, until the result is disposed of. */
  freeze(): Promise<AsyncDisposable>;
  /** Everything that it holds, as another program sees it. */
  objects(): Promise<Array<{ key: string; size: number }>>;
}

export function folderStore(volume: Volume): Store {
  const folder = join(volume.path, 'repository');
  return {
    variables: { SNAPYARD_REPO: folder },
    freeze: () => volume.freeze(),
    objects: async () =>
      readdirSync(folder, { recursive: true, encoding: 'utf8' }).flatMap((key) => {
        const status = statSync(join(folder, key), { throwIfNoEntry: false });
        return status?.isFile() ? { key, size: status.size } : [];
      }),
  };
}

export async function s3Store(cleanup: Cleanup): Promise<Store> {
  const server = cleanup.use(await startMinio());
  const proxy = cleanup.use(await FaultProxy.start(server.endpoint));
  const location = server.newLocation();
  const prefix = `${new URL(location).pathname.slice(1)}/`;
  return {
    variables: { ...server.environment(proxy.endpoint), SNAPYARD_REPO: location },
    async freeze(): Promise<AsyncDisposable> {
      proxy.faultFor = () => 'hang';
      return {
        async [Symbol.asyncDispose](): Promise<void> {
          proxy.faultFor = () => undefined;
          proxy.resetCounts();
        },
      };
    },
    async objects(): ReturnType<Store['objects']> {
      const listed: Array<{ name: string; size: number }> = await collect(
        server.client.listObjectsV2(server.bucket, prefix, true),
      );
      return listed.map(({ name, size }) => ({ key: name.slice(prefix.length), size }));
    },
  };
}
