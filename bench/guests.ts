// A booted template of the corpus, and the same snapshot under a bare VMM on local files.
import { chmodSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { Cleanup, loadSettings } from '../core/index.js';
import { openDriver } from '../runtime/drivers/open-driver.js';
import { AGENT_PORT, type Agent, connectAgent } from '../runtime/index.js';
import { openNetwork } from '../runtime/network/open-network.js';
import { wholeKernel } from '../test/support/kernel.js';
import { type BenchContext, runSnapyard } from './measure.js';

export interface Template {
  name: string;
  home: string;
  /** Leads a command or a daemon to it. */
  environment: Record<string, string>;
  resources: { cpus: number; memoryBytes: number };
}

export async function buildPythonTemplate(
  context: BenchContext,
  variables: Record<string, string> = {},
): Promise<Template> {
  const [name, home] = ['py', join(context.scratchDir, 'home')];
  const environment = { SNAPYARD_HOME: home, SNAPYARD_KERNEL: await wholeKernel(), ...variables };
  const source = join(context.corpusDir, 'python.oci');
  await runSnapyard(home, ['build', source, '--name', name, '--disk-size', '3G'], environment);
  const { resources } = JSON.parse((await runSnapyard(home, ['inspect', '--json', name], environment)).stdout);
  return { name, home, environment, resources };
}

/** The output of a program that must succeed. */
export async function runInGuest(agent: Agent, ...argv: string[]): Promise<string> {
  const { status, stdout, stderr } = await agent.run({ argv });
  if (status !== 0) throw new Error(`${argv.join(' ')} exited ${status}: ${stderr}`);
  return stdout;
}

export type LocalFiles = Record<'disk' | 'memory' | 'state', string>;

export async function exportLocally({ name, home, environment }: Template): Promise<LocalFiles> {
  const folder = mkdtempSync(join(home, 'bare-'));
  const files = { disk: join(folder, 'disk'), memory: join(folder, 'memory'), state: join(folder, 'state') };
  const flags = Object.entries(files).flatMap(([part, path]) => [`--${part}-file`, path]);
  await runSnapyard(home, ['export', name, ...flags], environment);
  // A VMM is another user.
  for (const path of [home, folder]) chmodSync(path, 0o711);
  for (const path of Object.values(files)) chmodSync(path, 0o666);
  return files;
}

export interface BareVmm extends AsyncDisposable {
  restore(files: LocalFiles): Promise<Agent>;
}

/** A VMM that is spawned and waits, as one in the warm pool does. */
export async function prespawnBare({ home, environment, resources }: Template): Promise<BareVmm> {
  const settings = loadSettings({}, { ...process.env, ...environment });
  await using cleanup = new Cleanup();
  const network = cleanup.use(await openNetwork(settings));
  const options = { ...resources, network, workDir: mkdtempSync(join(home, 'bare-')) };
  const waiting = cleanup.use(await (await openDriver(settings)).prespawn(options));
  const owned = cleanup.move();
  return {
    async restore(files): Promise<Agent> {
      await waiting.restore(files);
      return owned.use(await connectAgent((signal) => network.connect(AGENT_PORT, signal), { after: 'restore' }));
    },
    [Symbol.asyncDispose]: () => owned[Symbol.asyncDispose](),
  };
}
