import { rm } from 'node:fs/promises';
import { abortable, errorMessage, log, logFailure, MiB, type SnapyardError, unavailable } from '../../core/index.js';
import { totalBytes } from '../system/write-ranges.js';
import type { CaptureOptions, CaptureResult, Vm } from './driver.js';
import type { VmmProcess } from './vmm-process.js';

/** A VMM stops its guest in milliseconds, unless it hangs or one of the guest's reads does. */
export const ANSWER_MS = 15_000;
const SLOW_DISK_BYTES_PER_MS = (50 * MiB) / 1000;

/** Also allows for writing all of the guest's memory to a slow disk. */
export function captureLimitMs(memoryBytes: number): number {
  return Math.ceil(ANSWER_MS + memoryBytes / SLOW_DISK_BYTES_PER_MS);
}

export function vmStalled(waitedMs: number): SnapyardError {
  const message = `The VM could not be captured within ${Math.round(waitedMs / 1000)} s: it waits for the store, or its VMM hangs.`;
  return unavailable('vm-stalled', message, 'It runs on as soon as it can. Try again then, or remove it.');
}

/** Starts the time limit of a step, if it has one. It throws if the step before has passed its own. */
type NextStep = (limitMs?: number) => void;

/** One capture, cut into what must happen while the guest is stopped and what need not. */
export interface CaptureSteps {
  /** Runs while the guest is stopped. */
  take(): Promise<void>;
  /** Completes the files. The guest may be running again. */
  finish(): Promise<Pick<CaptureResult, 'since' | 'ranges'>>;
}

/** What differs between VMMs once a guest runs. */
export interface VmControl {
  pause(): Promise<void>;
  resume(): Promise<void>;
  /** Does beforehand whatever shortens the stop. */
  prepareCapture(options: CaptureOptions): Promise<CaptureSteps>;
}

export function runningVm(process: VmmProcess, control: VmControl, memoryBytes: number): Vm {
  let isPaused = false;
  let turn: Promise<unknown> = Promise.resolve();
  const warnStopped = (error: unknown): void => {
    if (!process.hasExited) log.warn(`A guest stays stopped after a capture that failed: ${errorMessage(error)}`);
  };

  async function pause(): Promise<void> {
    if (isPaused) return;
    try {
      await process.timed('pause', () => control.pause());
    } catch (error) {
      // Firecracker stops the devices even when it fails to stop the CPUs.
      await control.resume().catch(warnStopped);
      throw error;
    }
    isPaused = true;
  }

  async function resume(): Promise<void> {
    if (!isPaused) return;
    await process.timed('resume', () => control.resume());
    isPaused = false;
  }

  /** A VMM's request cannot be taken back, so work that was given up goes on to its next step, and keeps its turn. */
  async function inTurn<T>(work: (nextStep: NextStep) => Promise<T>): Promise<T> {
    const givenUp = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    const nextStep: NextStep = (limitMs) => {
      givenUp.signal.throwIfAborted();
      clearTimeout(timer);
      if (limitMs !== undefined) timer = setTimeout(() => givenUp.abort(vmStalled(limitMs)), limitMs);
    };
    nextStep(ANSWER_MS);
    const result = turn.then(() => work(nextStep));
    turn = result.catch(logFailure('A request to a VMM failed', 'debug'));
    return abortable(result, givenUp.signal).finally(() => clearTimeout(timer));
  }

  async function capture(options: CaptureOptions, nextStep: NextStep): Promise<CaptureResult> {
    const wasPaused = isPaused;
    try {
      nextStep(captureLimitMs(memoryBytes));
      const steps = await process.timed('capture', () => control.prepareCapture(options));
      const stoppedAtMs = performance.now();
      nextStep(ANSWER_MS);
      await pause();
      nextStep(captureLimitMs(memoryBytes));
      await process.timed('capture', () => steps.take());
      await options.whileStopped?.();
      if (!options.stayPaused) await resume();
      const stoppedMs = performance.now() - stoppedAtMs;
      // Finishing makes Firecracker's staging forget the diff, so from here on nobody may give up.
      nextStep();
      const { since, ranges } = await steps.finish();
      return { since, ranges, stoppedMs, dirtyBytes: totalBytes(ranges) };
    } catch (error) {
      const removals = [options.stateFile, options.memoryFile].map((path) =>
        rm(path, { force: true }).catch(logFailure(`${path} is left behind`)),
      );
      await Promise.all([(wasPaused ? pause() : resume()).catch(warnStopped), ...removals]);
      throw error;
    }
  }

  return {
    ...process.handle(),
    pause: () => inTurn(pause),
    resume: () => inTurn(resume),
    capture: (options) => inTurn((nextStep) => capture(options, nextStep)),
  };
}
