import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { Cleanup, loadSettings, MiB, present } from '../core/index.js';
import { openRepository, type Repository } from '../repository/index.js';
import { FaultProxy, type ProxiedRequest } from '../test/support/fault-proxy.js';
import { type S3Server, startMinio } from '../test/support/minio.js';
import { type Finished, runSnapyard } from './measure.js';

/** What S3 in the same region costs. */
export const DELAY_MS = 30;
export const GIGABIT_BYTES_PER_SECOND = 125e6;

export interface Counted extends Finished {
  requests: ProxiedRequest[];
  /** The longest chain of requests of which each waited for the one before. */
  inARow: number;
  fetchedMiB: number;
}

/** A repository on MinIO, and nodes that reach it through the counting proxy. */
export class RemoteStore implements AsyncDisposable {
  readonly location: string;

  private constructor(
    readonly server: S3Server,
    readonly proxy: FaultProxy,
    readonly scratchDir: string,
    private readonly variables: Record<string, string>,
    private readonly cleanup: Cleanup,
  ) {
    this.location = server.newLocation();
  }

  static async start(scratchDir: string, variables: Record<string, string> = {}): Promise<RemoteStore> {
    await using cleanup = new Cleanup();
    const server = cleanup.use(await startMinio());
    const proxy = cleanup.use(await FaultProxy.start(server.endpoint));
    // This process reads the store too.
    Object.assign(process.env, server.environment());
    return new RemoteStore(server, proxy, scratchDir, variables, cleanup.move());
  }

  newCacheDir(): string {
    return mkdtempSync(join(this.scratchDir, 'cache-'));
  }

  /** Learning is off, or each run would change the next. */
  environment(cacheDir: string, endpoint = this.proxy.endpoint): Record<string, string> {
    const places = { SNAPYARD_HOME: this.scratchDir, SNAPYARD_REPO: this.location, SNAPYARD_CACHE_DIR: cacheDir };
    return { ...this.server.environment(endpoint), ...places, SNAPYARD_LEARN: 'off', ...this.variables };
  }

  /** Past the proxy, for setting up. */
  prepare(args: string[]): Promise<Finished> {
    return runSnapyard(this.scratchDir, args, this.environment(this.newCacheDir(), this.server.endpoint));
  }

  /** On a node of its own. */
  learnFrom(args: string[]): Promise<Finished> {
    return this.prepare([present(args[0]), '--learn', 'on', ...args.slice(1)]);
  }

  /** Through the proxy. */
  measure(args: string[], cacheDir = this.newCacheDir()): Promise<Counted> {
    return this.count(() => runSnapyard(this.scratchDir, args, this.environment(cacheDir)));
  }

  async count(work: () => Promise<Finished>): Promise<Counted> {
    const { proxy } = this;
    proxy.resetCounts();
    const finished = await work();
    return { ...finished, requests: proxy.requests, inARow: proxy.requestsInARow, fetchedMiB: proxy.replyBytes / MiB };
  }

  /** A command on a node that has nothing, and again on that node once it has run. */
  async coldAndWarm(runs: number, args: string[]): Promise<Record<'cold' | 'warm', Counted[]>> {
    const samples: Record<'cold' | 'warm', Counted[]> = { cold: [], warm: [] };
    for (let run = 0; run < runs; run++) {
      const cacheDir = this.newCacheDir();
      samples.cold.push(await this.measure(args, cacheDir));
      samples.warm.push(await this.measure(args, cacheDir));
    }
    return samples;
  }

  /** As a peer for the bytes that were fetched of it. */
  async storedSize(name: string): Promise<{ name: string; value: number }> {
    const { cachedBytes } = JSON.parse((await this.prepare(['pull', '--json', name])).stdout);
    return { name: "the template's stored size", value: cachedBytes / MiB };
  }

  /** In this process and past the proxy, for setting up. */
  openRepository(): Promise<Repository> {
    return openRepository(loadSettings({}, this.environment(this.newCacheDir(), this.server.endpoint)));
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
