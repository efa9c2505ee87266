// The one key that a home's own commands send.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring, type Settings } from '../../core/index.js';

export function localKeyPath({ dataDir }: Pick<Settings, 'dataDir'>): string {
  return join(dataDir, 'api-key');
}

export async function readLocalKey(home: Pick<Settings, 'dataDir'>): Promise<string | undefined> {
  return (await ignoring(['ENOENT'], readFile(localKeyPath(home), 'utf8')))?.trim() || undefined;
}
