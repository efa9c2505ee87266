import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { packagePath } from '../core/index.js';

/** One line of the report: ours beside a peer from the same run, or beside a fixed bound. */
export interface Row {
  measure: string;
  unit: string;
  ours: number;
  peer?: { name: string; value: number };
  /** Bounds `ours / peer` when there is a peer, and otherwise `ours`. */
  target?: { atMost: number } | { atLeast: number };
}

export interface BenchContext {
  /** Holds base, python, git and numpy, each as NAME.tar, NAME.oci and NAME.ext4. */
  corpusDir: string;
  /** Empty at the suite's start, and removed at its end. */
  scratchDir: string;
  report(row: Row): void;
}

export interface Finished {
  seconds: number;
  stdout: string;
}

export const SNAPYARD = packagePath('dist/snapyard.js');

/** Runs a program that must succeed. */
export async function runTimed(
  program: string,
  args: string[],
  environment: NodeJS.ProcessEnv = {},
): Promise<Finished> {
  const startedMs = performance.now();
  const child = spawn(program, args, {
    env: { ...process.env, ...environment },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: 900_000,
  });
  const [stdout, stderr, [status, signal]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  if (status !== 0) throw new Error(`${program} ${args.join(' ')} ended with ${status ?? signal}: ${stderr}`);
  return { seconds: (performance.now() - startedMs) / 1000, stdout };
}

export function runSnapyard(home: string, args: string[], environment: NodeJS.ProcessEnv = {}): Promise<Finished> {
  return runTimed(process.execPath, [SNAPYARD, ...args], { SNAPYARD_HOME: home, ...environment });
}

/** The most resident memory of a snapyard command, in MiB, as GNU time reports it. */
export async function peakMemoryMiB(home: string, args: string[]): Promise<number> {
  const timed = ['-f', '%M', '-o', '/dev/fd/1', process.execPath, SNAPYARD, ...args];
  const { stdout } = await runTimed('sh', ['-c', '/usr/bin/time "$@" | tail -n 1', 'sh', ...timed], {
    SNAPYARD_HOME: home,
  });
  return Number(stdout) / 1024;
}

export function percentile(samples: readonly number[], share: number): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * share))] ?? Number.NaN;
}

export async function medianOf(runs: number, sample: (run: number) => Promise<number>): Promise<number> {
  const samples: number[] = [];
  for (let run = 0; run < runs; run++) samples.push(await sample(run));
  return percentile(samples, 0.5);
}
