import { rm } from 'node:fs/promises';
import { errorMessage, log, logFailure } from '../../core/index.js';
import { totalBytes } from '../system/write-ranges.js';
import type { CaptureOptions, CaptureResult, Vm } from './driver.js';
import type { VmmProcess } from './vmm-process.js';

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

export function runningVm(process: VmmProcess, control: VmControl): Vm {
  let isPaused = false;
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

  async function capture(options: CaptureOptions): Promise<CaptureResult> {
    const wasPaused = isPaused;
    try {
      const steps = await process.timed('capture', () => control.prepareCapture(options));
      const stoppedAtMs = performance.now();
      await pause();
      await process.timed('capture', () => steps.take());
      await options.whileStopped?.();
      if (!options.stayPaused) await resume();
      const stoppedMs = performance.now() - stoppedAtMs;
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

  return { ...process.handle(), pause, resume, capture };
}
