import { z } from 'zod';
import { badInput, conflict, ignoring, type Settings, type SnapyardError } from '../../core/index.js';
import type { EnvdAddress } from '../envd/client.js';
import { errorOfFailure } from '../wire/failure.js';
import * as schemas from '../wire/sandbox-schemas.js';
import { type ApiCall, callApi } from './call-api.js';
import { findServer, type ServerAddress } from './daemon-address.js';

const NOTHING = z.unknown();

function pathOf(id: string, action = ''): string {
  // Anything else could lead to another route.
  if (/^[\w-]+$/.test(id) && id !== 'metrics') return `/sandboxes/${id}${action}`;
  throw badInput('bad-sandbox-id', `${JSON.stringify(id)} is not a sandbox's id.`, 'Run snapyard sandbox ls.');
}

/** The sandboxes of a daemon or a gateway. It runs on any system. */
export class SandboxClient {
  private constructor(
    private readonly server: ServerAddress,
    private readonly signal: AbortSignal | undefined,
  ) {}

  static async open(settings: Settings, signal?: AbortSignal): Promise<SandboxClient> {
    return new SandboxClient(await findServer(settings), signal);
  }

  create(request: z.output<typeof schemas.NewSandbox>): Promise<schemas.SandboxDetail> {
    return this.#call('POST', '/v2/sandboxes', schemas.SandboxDetail, { ...request, exactTag: true });
  }

  /** Oldest first, and lost ones too unless `state` says otherwise. */
  async *list(
    filter: { state?: string; metadata?: Record<string, string> } = {},
  ): AsyncGenerator<schemas.ListedSandbox> {
    const pairs = Object.entries(filter.metadata ?? {}).map((pair) =>
      pair.map(encodeURIComponent).map(encodeURIComponent),
    );
    const metadata = pairs.map((pair) => pair.join('=')).join('&');
    const query = new URLSearchParams({
      state: filter.state ?? 'running,paused,lost',
      metadata,
      order: 'asc',
      limit: '1000',
    });
    for (;;) {
      const call = { path: `/v2/sandboxes?${query}`, reply: z.array(schemas.ListedSandbox), signal: this.signal };
      const { value, headers } = await callApi(this.server, { method: 'GET', ...call });
      yield* value;
      if (!headers['x-next-token']) return;
      query.set('nextToken', String(headers['x-next-token']));
    }
  }

  get(id: string): Promise<schemas.SandboxDetail> {
    return this.#call('GET', pathOf(id, '?lost=true'), schemas.SandboxDetail);
  }

  /** One that is paused already stays so. */
  async pause(id: string, request: z.output<typeof schemas.Pause>): Promise<void> {
    await ignoring(['already-paused'], this.#call('POST', pathOf(id, '/pause'), NOTHING, request));
  }

  /** One that is running already runs on. */
  async resume(id: string, request: z.output<typeof schemas.Resumption>): Promise<void> {
    await ignoring(['already-running'], this.#call('POST', pathOf(id, '/resume'), NOTHING, request));
  }

  async setTimeout(id: string, seconds: number): Promise<void> {
    await this.#call('POST', pathOf(id, '/timeout'), NOTHING, { timeout: seconds });
  }

  snapshot(id: string, request: z.output<typeof schemas.NewSnapshot>): Promise<schemas.Snapshot> {
    return this.#call('POST', pathOf(id, '/snapshots'), schemas.Snapshot, { ...request, exactTag: true });
  }

  async fork(
    id: string,
    request: z.output<typeof schemas.Fork>,
  ): Promise<{ children: schemas.SandboxDetail[]; failures: SnapyardError[] }> {
    const results = await this.#call('POST', pathOf(id, '/fork'), schemas.ForkResults, request);
    return {
      children: results.flatMap(({ sandbox }) => sandbox ?? []),
      failures: results.flatMap(({ error }) => (error ? errorOfFailure(error) : [])),
    };
  }

  async remove(id: string): Promise<void> {
    await this.#call('DELETE', pathOf(id), NOTHING);
  }

  /** For commands and copies, which need it to be running or to wake by itself. */
  async envdOf(id: string): Promise<EnvdAddress> {
    const { state, lifecycle, envdAccessToken } = await this.#call('GET', pathOf(id), schemas.SandboxDetail);
    if (state === 'paused' && !lifecycle.autoResume) {
      throw conflict('sandbox-paused', `The sandbox ${id} is paused.`, `Run snapyard sandbox resume ${id}.`);
    }
    return { url: this.server.url, ca: this.server.ca, sandboxId: id, accessToken: envdAccessToken };
  }

  async #call<T>(method: ApiCall<T>['method'], path: string, reply: z.ZodType<T>, body?: object): Promise<T> {
    return (await callApi(this.server, { method, path, body, reply, signal: this.signal })).value;
  }
}
