import type { Settings } from '../../core/index.js';
import { rememberedOf } from '../system/remembered.js';
import { runProgram } from '../system/run-program.js';

/** What a program prints about itself. Starting QEMU only to ask for its version would take as long as a restore. */
export function askOnce(settings: Settings, program: string, flag: `--${string}`): Promise<string> {
  return rememberedOf(settings, program, flag, () => runProgram(program, [flag]));
}
