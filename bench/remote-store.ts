import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import type { NodeCache } from '../cache/index.js';
import { Cleanup, loadSettings } from '../core/index.js';
import { openNode } from '../node/index.js';
import { FaultProxy } from '../test/support/fault-proxy.js';
import { type S3Server, startMinio } from '../test/support/minio.js';
import { type Finished, runSnapyard } from './measure.js';

/** A repository on MinIO, and nodes that reach it through the counting proxy. */
export class RemoteStore implements AsyncDisposable {
  readonly location: string;

  private constructor(
    readonly server: S3Server,
    readonly proxy: FaultProxy,
    private readonly scratchDir: string,
    private readonly cleanup: Cleanup,
  ) {
    this.location = server.newLocation();
  }

  static async start(scratchDir: string): Promise<RemoteStore> {
    await using cleanup = new Cleanup();
    const server = cleanup.use(await startMinio());
    const proxy = cleanup.use(await FaultProxy.start(server.endpoint));
    // This process reads the store too.
    Object.assign(process.env, server.environment());
    return new RemoteStore(server, proxy, scratchDir, cleanup.move());
  }

  newCacheDir(): string {
    return mkdtempSync(join(this.scratchDir, 'cache-'));
  }

  environment(cacheDir: string, endpoint = this.proxy.endpoint): Record<string, string> {
    const places = { SNAPYARD_HOME: this.scratchDir, SNAPYARD_REPO: this.location, SNAPYARD_CACHE_DIR: cacheDir };
    return { ...this.server.environment(endpoint), ...places };
  }

  /** Past the proxy, for setting up. */
  prepare(args: string[]): Promise<Finished> {
    return runSnapyard(this.scratchDir, args, this.environment(this.newCacheDir(), this.server.endpoint));
  }

  /** Through the proxy, whose counts start afresh. */
  measure(args: string[], cacheDir = this.newCacheDir(), more: NodeJS.ProcessEnv = {}): Promise<Finished> {
    this.proxy.resetCounts();
    return runSnapyard(this.scratchDir, args, { ...this.environment(cacheDir), ...more });
  }

  /** Runs `work` in this process, with an empty cache. */
  async withCache<T>(endpoint: string, work: (cache: NodeCache) => Promise<T>): Promise<T> {
    const settings = loadSettings({}, this.environment(this.newCacheDir(), endpoint));
    await using node = await openNode(settings);
    return await work(await node.cache());
  }

  /** Lets plain HTTP clients read the bucket, and gives its address through the proxy. */
  async publish(): Promise<string> {
    const { client, bucket } = this.server;
    const statement = { Effect: 'Allow', Principal: '*', Action: 's3:GetObject', Resource: `arn:aws:s3:::${bucket}/*` };
    await client.setBucketPolicy(bucket, JSON.stringify({ Version: '2012-10-17', Statement: [statement] }));
    return `${this.proxy.endpoint}/${bucket}`;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.cleanup[Symbol.asyncDispose]();
  }
}
