import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring, log, type Settings } from '../../core/index.js';
import { writeWhole } from './write-whole.js';

/** An answer about a file, which every process of the node remembers until the file changes. */
export async function rememberedOf(
  settings: Settings,
  file: string,
  question: string,
  findAnswer: () => Promise<string>,
): Promise<string> {
  const stats = await ignoring(['ENOENT', 'ENOTDIR'], stat(file));
  if (!stats) return findAnswer();
  const { dev, ino, size, ctimeMs } = stats;
  const path = join(settings.stateDir, 'programs/v1', `${dev}-${ino}-${size}-${ctimeMs}${question}`);
  const remembered = await readFile(path, 'utf8').catch(() => '');
  if (remembered !== '') return remembered;
  const answer = await findAnswer();
  await writeWhole(path, answer).catch((error: unknown) => log.debug('An answer was not kept.', { err: error }));
  return answer;
}
