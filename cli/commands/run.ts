import type { Command } from 'commander';
import {
  badInput,
  formatSize,
  isKind,
  isRegistryAddress,
  parseInteger,
  parseReference,
  parseSize,
  unavailable,
} from '../../core/index.js';
import type { ImageSettings, SnapshotRecord } from '../../formats/index.js';
import { openNode } from '../../node/index.js';
import { resolveSnapshot } from '../../repository/index.js';
import { CommandNotStarted, type ForeignDisk, Host, type Machine } from '../../runtime/index.js';
import { addExamples, type Invocation, setAction } from '../action.js';
import { addGuestCommandFlags, contextOf, type GuestCommandFlags } from '../guest-command.js';
import { attachStreams, terminalSize } from '../local-terminal.js';
import { printable } from '../output.js';

/** A snapshot, or an overlaybd image in its registry. */
type Origin = SnapshotRecord | { foreign: ForeignDisk; image: ImageSettings };

interface Options extends GuestCommandFlags {
  boot?: boolean;
  cpus?: number;
  memory?: number;
  internet: boolean;
  stats?: boolean;
}

export function define(command: Command): void {
  addGuestCommandFlags(command, 'send input from a terminal too; piped input is always sent')
    .description('restore a snapshot, run one command in it, and discard the VM')
    .argument('<REF>', 'a name, name:tag or snapshot id, or docker://IMAGE for an overlaybd image')
    .argument('[CMD...]', "the command, after --; by default the image's own")
    .option('--boot', 'boot afresh from the disk, even when the snapshot has memory')
    .option('--cpus <N>', 'CPUs, for a boot', (text) => parseInteger(text, 1))
    .option('--memory <SIZE>', 'memory, for a boot', parseSize)
    .option('--no-internet', 'cut the guest off from the outside')
    .option('--stats', 'print times and bytes read on stderr; fetches from a registry are not counted');
  addExamples(command, "snapyard run py -- python3 -c 'print(6*7)'", 'snapyard run -it py -- sh');

  setAction(command, async (invocation, ref: string, words: string[], options: Options) => {
    const { settings, signal } = invocation;
    const reference = isRegistryAddress(ref) ? undefined : parseReference(ref);
    const context = contextOf(options);
    await using node = await openNode(settings);
    const { repository } = node;
    await using host = await Host.open(node);
    const origin: Origin = reference
      ? await resolveSnapshot(repository, reference, signal)
      : await (await import('../../builder/index.js')).resolveForeignDisk(ref, settings, signal);
    if ('parts' in origin) host.mount.noteName(origin, reference);
    const argv = words.length > 0 ? words : ownCommand(origin.image);
    await using machine = await start(host, origin, options, invocation);
    // Clears the progress bar.
    invocation.print(undefined);

    const startedMs = performance.now();
    let outputMs: number | undefined;
    const sendsInput = options.interactive || options.tty || !process.stdin.isTTY;
    const terminal = options.tty ? terminalSize() : undefined;
    try {
      process.exitCode = await machine.explainingDeath(async () => {
        const stdin = sendsInput && !terminal;
        const child = await machine.spawn({ argv, ...context, stdin, terminal }, signal);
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
    if (options.stats) await printStats(host, isRestore(origin, options), startedMs, outputMs, invocation);
  });
}

function ownCommand(image: ImageSettings | undefined): string[] {
  const argv = [...(image?.entrypoint ?? []), ...(image?.cmd ?? [])];
  if (argv.length > 0) return argv;
  throw badInput('no-command', 'No command was given, and the image has none.', 'Name one after --.');
}

function isRestore(origin: Origin, options: Options): boolean {
  return 'parts' in origin && 'memory' in origin.parts && !options.boot;
}

async function start(host: Host, origin: Origin, options: Options, work: Invocation): Promise<Machine> {
  const { cpus, memory: memoryBytes, internet } = options;
  const common = { network: { internet }, hostname: 'snapyard' };
  const boot = { ...common, cpus, memoryBytes };
  if ('foreign' in origin) return host.boot({ ...boot, disk: origin, image: origin.image }, work);
  if (!isRestore(origin, options)) return host.boot({ ...boot, disk: { snapshot: origin } }, work);
  if (cpus !== undefined || memoryBytes !== undefined) {
    throw badInput('bad-usage', 'A restored VM has the CPUs and memory of its snapshot.', 'Add --boot to change them.');
  }
  return host.restore(origin, common, work).catch((error: unknown) => {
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
  const fetchedBytes = cache && cache.storeBytes + cache.peerBytes;
  const fetched = cache ? `, for which ${formatSize(fetchedBytes ?? 0)} was fetched in ${cache.requests} requests` : '';
  const start = wasRestored ? 'restore' : 'boot';
  const ms = (value: number): string => `${Math.round(value)} ms`;
  const text = [
    `${start}: ready after ${ms(readyMs)}${outputMs ? `, first output after ${ms(outputMs)}` : ''}, done after ${ms(exitMs)}`,
    `read: ${formatSize(servedBytes)}${fetched}`,
  ].join('\n');
  const figures = { start, readyMs, outputMs, exitMs, readBytes: servedBytes, fetchedBytes, requests: cache?.requests };
  process.stderr.write(`${isJson ? JSON.stringify(figures) : text}\n`);
}
