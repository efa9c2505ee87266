// A real daemon, used through its API as an SDK uses it.
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { execInSandbox, SandboxClient } from '../client/index.js';
import { collect, ignoreKinds, loadSettings, present } from '../core/index.js';
import { startDaemon, type TestDaemon } from '../test/server/daemon.js';
import type { Template } from './guests.js';

/** Long enough for the warm pool to refill. */
const LULL_MS = 600;

export class ServedNode implements AsyncDisposable {
  private constructor(
    readonly daemon: TestDaemon,
    readonly client: SandboxClient,
    private readonly templateName: string,
  ) {}

  static async start({ home, environment, name }: Omit<Template, 'resources'>, program?: string): Promise<ServedNode> {
    // An empty variable leaves the default, which tests turn off.
    const daemon = await startDaemon(
      home,
      { SNAPYARD_WARM_POOL: '', SNAPYARD_MAX_MEMORY: '64G', ...environment },
      program,
    );
    return new ServedNode(daemon, await SandboxClient.open(loadSettings({}, daemon.cli.env)), name);
  }

  async create(templateID = this.templateName): Promise<string> {
    return (await this.client.create({ templateID, timeout: 3600 })).sandboxID;
  }

  /** The output of a program that must succeed. */
  async exec(id: string, ...argv: string[]): Promise<string> {
    const output = new PassThrough();
    const collected = text(output);
    const status = await execInSandbox(await this.client.envdOf(id), { argv, stdout: output, stderr: output });
    output.end();
    if (status !== 0) throw new Error(`${argv.join(' ')} exited ${status}: ${await collected}`);
    return collected;
  }

  /** Each series of /metrics, by its name and labels. */
  async metrics(): Promise<Map<string, number>> {
    const page: string = (await this.daemon.call('GET', '/metrics')).body;
    return new Map([...page.matchAll(/^(\w\S+) (\S+)$/gm)].map(([, series = '', value]) => [series, Number(value)]));
  }

  /** Waits until nothing goes on in the background. */
  async settle(): Promise<void> {
    while (present((await this.metrics()).get('snapyard_pending_commits')) > 0) await delay(50);
    await delay(LULL_MS);
  }

  async removeAll(): Promise<void> {
    // One that another node has taken and removed may still be listed.
    const remove = (id: string): Promise<void> => this.client.remove(id).catch(ignoreKinds('not-found'));
    await Promise.all((await collect(this.client.list())).map(({ sandboxID }) => remove(sandboxID)));
    await this.settle();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.removeAll().finally(() => this.daemon.stop());
  }
}
