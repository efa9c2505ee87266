import type { Command } from 'commander';
import {
  badInput,
  formatSize,
  isKind,
  parseInteger,
  parseReference,
  parseSize,
  unavailable,
} from '../../core/index.js';
import type { ImageSettings, SnapshotRecord } from '../../formats/index.js';
import { openRepository, resolveSnapshot } from '../../repository/index.js';
import { CommandNotStarted, Host, type Machine } from '../../runtime/index.js';
import { addExamples, type Invocation, repeated, setAction } from '../action.js';
import { attachStreams, parseVariables, terminalSize } from '../local-terminal.js';
import { printable } from '../output.js';

interface Options {
  interactive?: boolean;
  tty?: boolean;
  env?: string[];
  user?: string;
  workdir?: string;
  boot?: boolean;
  cpus?: number;
  memory?: number;
  internet: boolean;
  stats?: boolean;
}

export function define(command: Command): void {
  command
    .description('restore a snapshot, run one command in it, and discard the VM')
    .argument('<REF>', 'a name, name:tag or snapshot id')
    .argument('[CMD...]', "the command, after --; by default the image's own")
    .option('-i, --interactive', 'send input from a terminal too; piped input is always sent')
    .option('-t, --tty', 'give the command a terminal')
    .option('-e, --env <KEY=VALUE>', 'set a variable; may be repeated', repeated)
    .option('-u, --user <USER[:GROUP]>', "run as this user, instead of the image's")
    .option('-w, --workdir <DIR>', "run in this directory, instead of the image's")
    .option('--boot', 'boot afresh from the disk, even when the snapshot has memory')
    .option('--cpus <N>', 'CPUs, for a boot', (text) => parseInteger(text, 1))
    .option('--memory <SIZE>', 'memory, for a boot', parseSize)
    .option('--no-internet', 'cut the guest off from the outside')
    .option('--stats', 'print times and bytes read on stderr');
  addExamples(command, "snapyard run py -- python3 -c 'print(6*7)'", 'snapyard run -it py -- sh');

  setAction(command, async (invocation, ref: string, words: string[], options: Options) => {
    const { settings, signal } = invocation;
    const reference = parseReference(ref);
    const env = { ...(options.tty && { TERM: process.env.TERM ?? 'xterm' }), ...parseVariables(options.env) };
    await using repository = await openRepository(settings);
    await using host = await Host.open(settings, repository);
    const record = await resolveSnapshot(repository, reference, signal);
    const argv = words.length > 0 ? words : ownCommand(record.image);
    await using machine = await start(host, record, options, invocation);
    // Clears the progress bar.
    invocation.print(undefined);

    const startedMs = performance.now();
    let outputMs: number | undefined;
    const sendsInput = options.interactive || options.tty || !process.stdin.isTTY;
    const terminal = options.tty ? terminalSize() : undefined;
    try {
      process.exitCode = await machine.explainingDeath(async () => {
        const stdin = sendsInput && !terminal;
        const child = await machine.spawn(
          { argv, env, user: options.user, cwd: options.workdir, stdin, terminal },
          signal,
        );
        return attachStreams(child, sendsInput, () => {
          outputMs ??= performance.now();
        });
      });
    } catch (error) {
      if (!(error instanceof CommandNotStarted)) throw error;
      process.stderr.write(`error: ${printable(error.message)}\n${printable(error.hint)}\n`);
      process.exitCode = error.status;
    }
    // The guest turns a failed disk read into its own I/O error, which would hide the cause.
    const failure = process.exitCode === 0 ? undefined : await host.failureSince(0);
    if (failure) throw failure;
    if (options.stats) await printStats(host, isRestore(record, options), startedMs, outputMs, invocation);
  });
}

function ownCommand(image: ImageSettings | undefined): string[] {
  const argv = [...(image?.entrypoint ?? []), ...(image?.cmd ?? [])];
  if (argv.length > 0) return argv;
  throw badInput('no-command', 'No command was given, and the image has none.', 'Name one after --.');
}

function isRestore(record: SnapshotRecord, options: Options): boolean {
  return 'memory' in record.parts && !options.boot;
}

async function start(host: Host, record: SnapshotRecord, options: Options, work: Invocation): Promise<Machine> {
  const { cpus, memory: memoryBytes, internet } = options;
  const common = { network: { internet }, hostname: 'snapyard' };
  if (!isRestore(record, options)) return host.boot({ ...common, disk: { snapshot: record }, cpus, memoryBytes }, work);
  if (cpus !== undefined || memoryBytes !== undefined) {
    throw badInput('bad-usage', 'A restored VM has the CPUs and memory of its snapshot.', 'Add --boot to change them.');
  }
  return host.restore(record, common, work).catch((error: unknown) => {
    if (!isKind(error, 'unavailable') || error.code !== 'incompatible-snapshot') throw error;
    throw unavailable(error.code, error.message, `${error.hint} For a boot, add --boot.`);
  });
}

/** Times count from the start of this process. */
async function printStats(
  host: Host,
  wasRestored: boolean,
  readyMs: number,
  outputMs: number | undefined,
  { isJson }: Invocation,
): Promise<void> {
  const exitMs = performance.now();
  const { servedBytes, cache } = await host.mount.call('stats');
  const fetchedBytes = (cache?.storeBytes ?? 0) + (cache?.peerBytes ?? 0);
  const start = wasRestored ? 'restore' : 'boot';
  const ms = (value: number): string => `${Math.round(value)} ms`;
  const text = [
    `${start}: ready after ${ms(readyMs)}${outputMs ? `, first output after ${ms(outputMs)}` : ''}, done after ${ms(exitMs)}`,
    `read: ${formatSize(servedBytes)}, for which ${formatSize(fetchedBytes)} was fetched in ${cache?.requests ?? 0} requests`,
  ].join('\n');
  const figures = { start, readyMs, outputMs, exitMs, readBytes: servedBytes, fetchedBytes, requests: cache?.requests };
  process.stderr.write(`${isJson ? JSON.stringify(figures) : text}\n`);
}
