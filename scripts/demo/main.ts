// npm run demo [-- IMAGE]: builds a template, restores it lazily, runs a command in it, starts another image, and forks.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { formatSize, loadSettings, packagePath, toSnapyardError } from '../../core/index.js';
import { forkSandbox } from './fork.js';
import { makeBusyboxTree, makeFileTree, makeLinuxTree } from './image.js';
import { heading, say, seconds } from './narration.js';
import { prepareVms } from './readiness.js';

const [image] = process.argv.slice(2);
const folder = mkdtempSync(join(tmpdir(), 'snapyard-demo-'));
const interruption = new AbortController();
const { signal } = interruption;
for (const name of ['SIGINT', 'SIGTERM']) process.on(name, () => interruption.abort());

// Everything goes into the demo's own folder, whatever the user has set up.
const environment: NodeJS.ProcessEnv = {
  ...process.env,
  SNAPYARD_HOME: folder,
  SNAPYARD_REPO: join(folder, 'repository'),
  SNAPYARD_CACHE_DIR: join(folder, 'cache'),
};

const PYTHON_PROGRAM = 'import asyncio, json, unittest; print(json.dumps({"answer": 6*7}))';

class CommandFailed extends Error {}

/** Runs the real program. Its progress bars and errors reach the terminal, unless `stderr` is wanted. */
async function snapyard(args: string[], stderr: 'inherit' | 'pipe' = 'inherit'): Promise<[string, string]> {
  signal.throwIfAborted();
  const child = spawn(process.execPath, [packagePath('dist/snapyard.js'), ...args], {
    cwd: process.env.INIT_CWD,
    env: environment,
    stdio: ['ignore', 'pipe', stderr],
  });
  const stop = (): void => void child.kill();
  signal.addEventListener('abort', stop);
  const [output, errors, [status]] = await Promise.all([
    child.stdout ? text(child.stdout) : '',
    child.stderr ? text(child.stderr) : '',
    once(child, 'close'),
  ]);
  signal.removeEventListener('abort', stop);
  if (status === 0) return [output, errors];
  process.stderr.write(errors);
  process.exitCode = status ?? 1;
  throw new CommandFailed();
}

function showCommand(args: string[]): void {
  const quoted = args.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  say(`$ snapyard ${quoted.join(' ')}`);
}

async function build(source: string, boots: boolean): Promise<number> {
  heading(boots ? 'Build a template: write the disk, boot it, and commit disk and memory' : 'Build a template');
  const args = ['build', source, '--name', 'demo', ...(boots ? [] : ['--no-boot'])];
  showCommand(args);
  const startedMs = performance.now();
  await snapyard(args);
  say(`built in ${seconds(performance.now() - startedMs)}`);
  const { parts } = JSON.parse((await snapyard(['inspect', 'demo', '--json']))[0]);
  const { storedBytes } = JSON.parse((await snapyard(['du', '--json']))[0]);
  const sizes = Object.entries<{ size: number }>(parts).map(([part, { size }]) => `${part} ${formatSize(size)}`);
  say(`parts:  ${sizes.join(', ')}`);
  say(`stored: ${formatSize(storedBytes)}`);
  return storedBytes;
}

async function run(name: string, command: string[], storedBytes: number): Promise<void> {
  showCommand(['run', name, '--', ...command]);
  const [output, errors] = await snapyard(['run', name, '--stats', '--json', '--', ...command], 'pipe');
  const { readyMs, outputMs, readBytes, fetchedBytes, requests } = JSON.parse(
    errors.slice(errors.lastIndexOf('{"start"')),
  );
  say(output.trimEnd());
  say(`time:    restored after ${seconds(readyMs)}, output after ${seconds(outputMs)}`);
  say(`read:    ${formatSize(readBytes)} of memory and disk`);
  say(
    `fetched: ${formatSize(fetchedBytes)}, ${Math.round((100 * fetchedBytes) / storedBytes)}% of what is stored, in ${requests} requests`,
  );
}

async function startSecondImage(storedBytes: number): Promise<void> {
  heading('Start a second image without booting it');
  const tree = join(folder, 'second');
  if (!makeBusyboxTree(tree)) return say('BusyBox is missing, so there is nothing to make it of.');
  const args = ['build', tree, '--name', 'second', '--no-boot'];
  showCommand(args);
  await snapyard(args);
  await run('second', ['sh', '-c', 'echo "This kernel was up before it had a disk: $(uname -r)"'], storedBytes);
}

async function readLazily(): Promise<void> {
  heading("Read the disk's superblock, and check every stored byte");
  const args = ['cat', 'demo', 'disk', '--offset', '1024', '--length', '1024'];
  showCommand(args);
  await snapyard(args);
  showCommand(['check', '--read-data']);
  say((await snapyard(['check', '--read-data']))[0].trimEnd());
}

async function main(): Promise<void> {
  const tree = join(folder, 'image');
  const hasPrograms = image !== undefined || makeLinuxTree(tree);
  if (!hasPrograms) makeFileTree(tree);
  if (image === undefined) say(`The image holds this machine's own ${hasPrograms ? 'BusyBox and Python' : 'Node.js'}.`);

  const vms = await prepareVms(signal);
  const obstacle = 'obstacle' in vms ? vms.obstacle : hasPrograms ? undefined : 'BusyBox or Python is missing.';
  if ('kernel' in vms) environment.SNAPYARD_KERNEL = vms.kernel;
  const storedBytes = await build(image ?? tree, obstacle === undefined);
  if (obstacle !== undefined) {
    await readLazily();
    return say(`\nNo VM can run here, so that was only the repository's half. ${obstacle}`);
  }

  const command = image === undefined ? ['python3', '-c', PYTHON_PROGRAM] : ['sh', '-c', 'ls -lR /usr | wc -l'];
  const runCold = (title: string): Promise<void> => {
    heading(title);
    rmSync(join(folder, 'cache'), { recursive: true, force: true });
    return run('demo', command, storedBytes);
  };
  await runCold('Restore it with an empty cache, and run a command that has never run');
  await runCold('Empty the cache again. The repository has learnt what that command reads');
  heading('Once more, with a warm cache');
  await run('demo', command, storedBytes);
  await startSecondImage(storedBytes);
  await forkSandbox(loadSettings({}, environment), 'demo', signal);
  say('\nDone. The demo keeps only the guest kernel. To go on, see `node dist/snapyard.js --help`.');
}

try {
  await main();
} catch (thrown) {
  const error = toSnapyardError(thrown);
  if (!(thrown instanceof CommandFailed)) console.error(`error: ${error.message}\n${error.hint}`);
  process.exitCode ??= error.exitCode;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
