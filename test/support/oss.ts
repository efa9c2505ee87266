import { onTestFinished } from 'vitest';
import { realWorld } from '../../core/index.js';
import { AlibabaBackend } from '../../repository/backends/oss/alibaba/alibaba-backend.js';
import { OssBackend, type OssSettings } from '../../repository/backends/oss/oss-backend.js';
import { FaultProxy } from './fault-proxy.js';
import type { S3Server } from './minio.js';
import { scratchDir } from './scratch.js';

export type Store = Omit<S3Server, 'client'> & { provider?: 'generic' | 'alibaba' };

/** Time passes this much faster, so that pauses and deadlines cost a test little. */
export function fastWorld(speed: number) {
  return {
    ...realWorld,
    nowMs: () => Date.now() * speed,
    sleep: (ms: number, signal?: AbortSignal) => realWorld.sleep(ms / speed, signal),
  };
}

/** A backend that closes when the running test ends. */
export function ossBackend(
  server: Store,
  location = server.newLocation(),
  {
    world = realWorld,
    credentials = server.credentials,
    ...settings
  }: Partial<OssSettings> & Record<string, unknown> = {},
) {
  const backend = new (server.provider === 'alibaba' ? AlibabaBackend : OssBackend)(
    location,
    { s3Endpoint: server.endpoint, s3Region: server.region, stateDir: scratchDir(), ...settings },
    { world, credentials: async () => credentials },
  );
  onTestFinished(() => backend[Symbol.asyncDispose]());
  return backend;
}

/** A proxy that closes when the running test ends. */
export async function proxyTo(server: Store) {
  const proxy = await FaultProxy.start(server.endpoint);
  onTestFinished(() => proxy[Symbol.asyncDispose]());
  return proxy;
}

export function prefixOf(location: string) {
  return `${location.split('/').slice(3).join('/')}/`;
}
