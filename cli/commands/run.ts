import type { Command } from 'commander';
import { formatSize } from '../../core/index.js';
import { type RunStats, run } from '../../node/index.js';
import { CommandNotStarted } from '../../runtime/index.js';
import { addExamples } from '../action.js';
import { addGuestCommandFlags, contextOf, type GuestCommandFlags } from '../guest-command.js';
import { attachStreams, terminalSize } from '../local-terminal.js';
import { setNodeAction } from '../node-action.js';
import { printable } from '../output.js';
import { addStartFlags, missingSource, type StartFlags } from '../start-flags.js';

/** Counted from the start of this process. */
interface Times {
  readyMs: number;
  outputMs?: number;
}

interface Options extends GuestCommandFlags, StartFlags {
  internet: boolean;
  stats?: boolean;
}

export function define(command: Command): void {
  addGuestCommandFlags(addStartFlags(command), 'send input from a terminal too; piped input is always sent')
    .description('restore a snapshot, run one command in it, and discard the VM')
    .argument('[REF]', 'a name, name:tag or snapshot id, or docker://IMAGE for an overlaybd image; none with --image')
    .argument('[CMD...]', "the command, after --; by default the image's own")
    .option('--no-internet', 'cut the guest off from the outside')
    .option('--stats', 'print times and bytes read on stderr; fetches from a registry are not counted');
  addExamples(command, "snapyard run py -- python3 -c 'print(6*7)'", 'snapyard run -it --image debian:12 -- sh');

  setNodeAction(command, async (node, invocation, ref: string | undefined, rest: string[], options: Options) => {
    const { image, memory: memoryBytes, diskSize: diskBytes, drive: drives } = options;
    const source = image === undefined ? (ref ?? missingSource()) : { image };
    const words = image === undefined || ref === undefined ? rest : [ref, ...rest];
    const context = contextOf(options);
    const sendsInput = options.interactive || options.tty || !process.stdin.isTTY;
    const terminal = options.tty ? terminalSize() : undefined;
    const times: Times = { readyMs: 0 };
    const onStats = options.stats ? (stats: RunStats) => printStats(stats, times, invocation.isJson) : undefined;
    const request = { ...invocation, ...options, argv: words, memoryBytes, diskBytes, drives, onStats };
    const { status } = await run(node, source, request, async (machine, argv) => {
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

function printStats(
  { start, phaseMs, servedBytes, waitedMs, cache }: RunStats,
  { readyMs, outputMs }: Times,
  isJson: boolean,
): void {
  const exitMs = performance.now();
  const fetchedBytes = cache && cache.storeBytes + cache.peerBytes;
  const fetched = cache ? `, for which ${formatSize(fetchedBytes ?? 0)} was fetched in ${cache.requests} requests` : '';
  const ms = (value: number): string => `${Math.round(value)} ms`;
  const text = [
    `${start}: ready after ${ms(readyMs)}${outputMs ? `, first output after ${ms(outputMs)}` : ''}, done after ${ms(exitMs)}`,
    `start: ${Object.entries(phaseMs)
      .map(([phase, tookMs]) => `${phase} ${ms(tookMs)}`)
      .join(', ')}`,
    `read: ${formatSize(servedBytes)}${fetched}, with ${ms(waitedMs)} of waiting`,
  ].join('\n');
  const figures = {
    start,
    readyMs,
    outputMs,
    exitMs,
    phaseMs,
    readBytes: servedBytes,
    fetchedBytes,
    waitedMs,
    requests: cache?.requests,
  };
  process.stderr.write(`${isJson ? JSON.stringify(figures) : text}\n`);
}
