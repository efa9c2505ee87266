import type { Command } from 'commander';
import { formatSize, parseInteger, parseSize } from '../../core/index.js';
import { type RunStats, run } from '../../node/index.js';
import { CommandNotStarted } from '../../runtime/index.js';
import { addExamples } from '../action.js';
import { addGuestCommandFlags, contextOf, type GuestCommandFlags } from '../guest-command.js';
import { attachStreams, terminalSize } from '../local-terminal.js';
import { setNodeAction } from '../node-action.js';
import { printable } from '../output.js';

/** Counted from the start of this process. */
interface Times {
  readyMs: number;
  outputMs?: number;
}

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

  setNodeAction(command, async (node, invocation, ref: string, words: string[], options: Options) => {
    const context = contextOf(options);
    const sendsInput = options.interactive || options.tty || !process.stdin.isTTY;
    const terminal = options.tty ? terminalSize() : undefined;
    const times: Times = { readyMs: 0 };
    const onStats = options.stats ? (stats: RunStats) => printStats(stats, times, invocation.isJson) : undefined;
    const request = { ...invocation, ...options, argv: words, memoryBytes: options.memory, onStats };
    const { status } = await run(node, ref, request, async (machine, argv) => {
      // Clears the progress bar.
      invocation.print(undefined);
      times.readyMs = performance.now();
      try {
        const stdin = sendsInput && !terminal;
        const child = await machine.spawn({ argv, ...context, stdin, terminal }, invocation.signal);
        return await attachStreams(child, sendsInput, () => {
          times.outputMs ??= performance.now();
        });
      } catch (error) {
        if (!(error instanceof CommandNotStarted)) throw error;
        process.stderr.write(`error: ${printable(error.message)}\n${printable(error.hint)}\n`);
        return error;
      }
    });
    process.exitCode = status;
  });
}

function printStats({ start, servedBytes, cache }: RunStats, { readyMs, outputMs }: Times, isJson: boolean): void {
  const exitMs = performance.now();
  const fetchedBytes = cache && cache.storeBytes + cache.peerBytes;
  const fetched = cache ? `, for which ${formatSize(fetchedBytes ?? 0)} was fetched in ${cache.requests} requests` : '';
  const ms = (value: number): string => `${Math.round(value)} ms`;
  const text = [
    `${start}: ready after ${ms(readyMs)}${outputMs ? `, first output after ${ms(outputMs)}` : ''}, done after ${ms(exitMs)}`,
    `read: ${formatSize(servedBytes)}${fetched}`,
  ].join('\n');
  const figures = { start, readyMs, outputMs, exitMs, readBytes: servedBytes, fetchedBytes, requests: cache?.requests };
  process.stderr.write(`${isJson ? JSON.stringify(figures) : text}\n`);
}
