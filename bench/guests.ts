// A booted template of the corpus, and the same snapshot under a bare VMM on local files.

import { chmodSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { Cleanup, loadSettings, parseReference, parseRefName, present, type Settings } from '../core/index.js';
import type { SnapshotRecord } from '../formats/index.js';
import { openNode } from '../node/index.js';
import { exportFiles, openRepository, resolveSnapshot } from '../repository/index.js';
import { openDriver } from '../runtime/drivers/open-driver.js';
import { AGENT_PORT, type Agent, commitBootedTemplate, connectAgent } from '../runtime/index.js';
import { openNetwork } from '../runtime/network/open-network.js';
import { testKernel } from '../test/support/kernel.js';
import { type BenchContext, runSnapyard } from './measure.js';

export const TEMPLATE = 'py';

export interface Template {
  settings: Settings;
  home: string;
  record: SnapshotRecord;
}

export async function buildPythonTemplate(context: BenchContext, variables: NodeJS.ProcessEnv = {}): Promise<Template> {
  const home = join(context.scratchDir, 'home');
  const environment = { SNAPYARD_REPO: join(home, 'repository'), SNAPYARD_KERNEL: await testKernel(), ...variables };
  const source = join(context.corpusDir, 'python.oci');
  await runSnapyard(home, ['build', source, '--name', 'disk', '--no-boot', '--disk-size', '3G'], environment);
  const settings = loadSettings({}, { ...process.env, ...environment, SNAPYARD_HOME: home });
  await using node = await openNode(settings);
  const disk = { snapshot: await resolveSnapshot(node.repository, parseReference('disk')) };
  const { record } = await commitBootedTemplate(node, { disk, names: [parseRefName(TEMPLATE)] });
  return { settings, home, record };
}

/** The output of a program that must succeed. */
export async function runInGuest(agent: Agent, ...argv: string[]): Promise<string> {
  const { status, stdout, stderr } = await agent.run({ argv });
  if (status !== 0) throw new Error(`${argv.join(' ')} exited ${status}: ${stderr}`);
  return stdout;
}

export type LocalFiles = Record<'disk' | 'memory' | 'state', string>;

export async function exportLocally({ settings, home }: Template, record: SnapshotRecord): Promise<LocalFiles> {
  const folder = mkdtempSync(join(home, 'bare-'));
  const files = { disk: join(folder, 'disk'), memory: join(folder, 'memory'), state: join(folder, 'state') };
  await using repository = await openRepository(settings);
  await exportFiles(repository, record, files);
  // A jailed VMM is another user.
  for (const path of Object.values(files)) chmodSync(path, 0o666);
  return files;
}

export interface BareVmm extends AsyncDisposable {
  restore(files: LocalFiles): Promise<Agent>;
}

/** A VMM that is spawned and waits, as one in the warm pool does. */
export async function prespawnBare({ settings, home, record }: Template): Promise<BareVmm> {
  await using cleanup = new Cleanup();
  const network = cleanup.use(await openNetwork(settings));
  const options = { ...present(record.resources), network, workDir: mkdtempSync(join(home, 'bare-')) };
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

export async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const startedMs = performance.now();
  await work();
  return performance.now() - startedMs;
}
