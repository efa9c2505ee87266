import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { log, type Settings } from '../../core/index.js';
import { runProgram } from '../system/run-program.js';
import { writeWhole } from '../system/write-whole.js';

/**
 * What a program prints about itself, remembered until its file changes. Starting QEMU only to ask
 * for its version would take as long as a restore.
 */
export async function askOnce(settings: Settings, program: string, flag: `--${string}`): Promise<string> {
  const { dev, ino, size, ctimeMs } = await stat(program);
  const path = join(settings.stateDir, 'programs/v1', `${dev}-${ino}-${size}-${ctimeMs}${flag}`);
  const remembered = await readFile(path, 'utf8').catch(() => '');
  if (remembered !== '') return remembered;
  const answer = await runProgram(program, [flag]);
  await writeWhole(path, answer).catch((error: unknown) => log.debug('An answer was not kept.', { err: error }));
  return answer;
}
