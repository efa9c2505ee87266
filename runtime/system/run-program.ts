import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { errorMessage, findProgram, unavailable } from '../../core/index.js';

const MAX_OUTPUT_BYTES = 16 * 1024 * 1024;

export interface ProgramOptions {
  cwd?: string;
  signal?: AbortSignal | undefined;
  timeoutMs?: number;
}

/** Runs a program of the host, given by name or path, that must succeed, and gives what it printed. */
export async function runProgram(name: string, args: readonly string[], options: ProgramOptions = {}): Promise<string> {
  const path = name.includes('/') ? name : findProgram(name);
  if (path === undefined) throw unavailable('missing-program', `${name} is not installed.`, 'Install it.');
  try {
    const { stdout } = await promisify(execFile)(path, args, {
      cwd: options.cwd,
      signal: options.signal,
      timeout: options.timeoutMs ?? 30_000,
      maxBuffer: MAX_OUTPUT_BYTES,
      env: { ...process.env, LC_ALL: 'C' },
    });
    return stdout;
  } catch (error) {
    options.signal?.throwIfAborted();
    const reason = errorMessage(error).trim().split('\n').at(-1);
    throw unavailable('program-failed', `${name} failed: ${reason}`, 'Run snapyard doctor.', error);
  }
}
