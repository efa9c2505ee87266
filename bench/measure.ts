import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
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
  /** Holds the layout tasks.oci, and its tags in tasks.txt. */
  tasksDir: string | undefined;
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
  timeoutMs = 900_000,
): Promise<Finished> {
  const startedMs = performance.now();
  const child = spawn(program, args, {
    env: { ...process.env, ...environment },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: timeoutMs,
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
export async function peakMemoryMiB(home: string, args: string[], timeoutMs?: number): Promise<number> {
  const timed = ['-f', '%M', '-o', '/dev/fd/1', process.execPath, SNAPYARD, ...args];
  // Without pipefail a command that crashed early would show a good figure.
  const script = ['-o', 'pipefail', '-c', '/usr/bin/time "$@" | tail -n 1', 'bash', ...timed];
  const { stdout } = await runTimed('bash', script, { SNAPYARD_HOME: home }, timeoutMs);
  return Number(stdout) / 1024;
}

export function percentile(samples: readonly number[], share: number): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * share))] ?? Number.NaN;
}

export function median(samples: readonly number[]): number {
  return percentile(samples, 0.5);
}

export async function medianOf(runs: number, sample: () => Promise<number>): Promise<number> {
  const samples: number[] = [];
  for (let run = 0; run < runs; run++) samples.push(await sample());
  return median(samples);
}

/** Samples each contender `runs` times. They take turns, and take turns at going first, so all meet the same noise. */
export async function inTurns<Sample, const Contenders extends ReadonlyArray<() => Promise<Sample>>>(
  runs: number,
  contenders: Contenders & ReadonlyArray<() => Promise<Sample>>,
): Promise<{ [Place in keyof Contenders]: Sample[] }> {
  const turns = contenders.map((contender) => ({ contender, samples: [] as Sample[] }));
  for (let run = 0; run < runs; run++) {
    const first = run % turns.length;
    for (const { contender, samples } of [...turns.slice(first), ...turns.slice(0, first)])
      samples.push(await contender());
  }
  return turns.map(({ samples }) => samples) as { [Place in keyof Contenders]: Sample[] };
}

export async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const startedMs = performance.now();
  await work();
  return performance.now() - startedMs;
}

export function medianSeconds(runs: readonly { seconds: number }[]): number {
  return median(runs.map(({ seconds }) => seconds));
}

/** Several programs that a user runs one after the other. */
export async function inSequence(steps: ReadonlyArray<() => Promise<Finished>>): Promise<Finished> {
  const whole = { seconds: 0, stdout: '' };
  for (const step of steps) {
    const { seconds, stdout } = await step();
    whole.seconds += seconds;
    whole.stdout += stdout;
  }
  return whole;
}

/** Leaves the next contender neither these files nor their write-back. */
export async function clearAway(...paths: string[]): Promise<void> {
  for (const path of paths) rmSync(path, { recursive: true, force: true });
  await runTimed('sync', []);
}
