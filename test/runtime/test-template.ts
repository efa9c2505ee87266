import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { loadSettings, MiB, parseRefName, type Settings } from '../../core/index.js';
import { openNode } from '../../node/index.js';
import { commitBootedTemplate, type Machine, type TemplateRequest } from '../../runtime/index.js';
import { testKernel } from '../support/kernel.js';
import { writeBusyboxDisk } from './guest-bench.js';

/** Homes that share a folder, which goes when they are disposed of. */
export async function testHomes(environment: Record<string, string> = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'snapyard-test-'));
  const variables = { SNAPYARD_REPO: join(folder, 'repository'), SNAPYARD_KERNEL: await testKernel(), ...environment };
  let count = 0;
  const newHome = () => join(folder, `home-${count++}`);
  return {
    folder,
    variables,
    newHome,
    newSettings: (changes: Partial<Settings> = {}): Settings => ({
      ...loadSettings({}, { ...variables, SNAPYARD_HOME: newHome() }),
      ...changes,
    }),
    remove: () => rmSync(folder, { recursive: true, force: true }),
  };
}

/** Boots BusyBox, with `files` added, and commits it as `base`. */
export async function buildTestTemplate(
  settings: Settings,
  request: Partial<TemplateRequest> = {},
  files: Record<string, string | Buffer> = {},
) {
  const [root, file] = [join(settings.dataDir, 'tree'), join(settings.dataDir, 'disk')];
  mkdirSync(join(root, 'etc'), { recursive: true });
  for (const [path, content] of Object.entries(files)) writeFileSync(join(root, path), content);
  writeBusyboxDisk(root, file, '64M');
  await using node = await openNode(settings);
  const names = [parseRefName('base')];
  const whole = { disk: { file }, names, memoryBytes: 192 * MiB, network: { internet: false }, ...request };
  return (await commitBootedTemplate(node, whole)).record;
}

/** The output of a shell line that must succeed. */
export async function sh(machine: Machine | Promise<Machine>, script: string) {
  const { status, stdout, stderr } = await (await machine).run({ argv: ['sh', '-c', script] });
  if (status !== 0) throw new Error(`${script} exited ${status}: ${stderr}`);
  return stdout.trim();
}

export function mountsUnder(folder: string) {
  const lines = readFileSync('/proc/self/mounts', 'utf8').split('\n');
  return lines.filter((line) => line.includes(folder));
}

/** The live children of a process. */
export function childrenOf(pid: number) {
  const lists = readdirSync(`/proc/${pid}/task`).map((task) =>
    readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8'),
  );
  return lists.join(' ').split(' ').filter(Boolean).map(Number);
}

export function isAlive(pid: number) {
  try {
    return !/\) Z/.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}
