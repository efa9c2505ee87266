// Reads sandboxes as the repository has them, whichever node owns them.
import { errorCode, errorMessage, forEachConcurrent, isKind, log } from '../../core/index.js';
import type { SandboxRecord } from '../../formats/index.js';
import { listSandboxIds, type Repository, readSandboxRecord } from '../../repository/index.js';
import { sandboxNotFound } from './states.js';
import { decodeData, type SandboxData } from './stored.js';

const CONCURRENT_READS = 32;

export interface FoundSandbox {
  record: SandboxRecord;
  data: SandboxData;
}

async function readRecord(repository: Repository, id: string, signal?: AbortSignal): Promise<FoundSandbox | undefined> {
  const record = await readSandboxRecord(repository, id, signal);
  return record && { record, data: decodeData(id, record) };
}

export async function requireRecord(repository: Repository, id: string, signal?: AbortSignal): Promise<FoundSandbox> {
  const found = await readRecord(repository, id, signal);
  if (found) return found;
  throw sandboxNotFound(id);
}

/** Every sandbox record that can be read. The others are listed with no value. */
export async function readAllRecords(
  repository: Repository,
  signal?: AbortSignal,
): Promise<Map<string, FoundSandbox | undefined>> {
  const all = new Map<string, FoundSandbox | undefined>();
  await forEachConcurrent(listSandboxIds(repository, signal), CONCURRENT_READS, async (id) => {
    try {
      const found = await readRecord(repository, id, signal);
      if (found) all.set(id, found);
    } catch (error) {
      if (!isKind(error, 'damaged') && errorCode(error) !== 'newer-format') throw error;
      log.warn(`Sandbox ${id} is left out: ${errorMessage(error)}`);
      all.set(id, undefined);
    }
  });
  return all;
}
