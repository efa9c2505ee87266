// Reads sandboxes as the repository has them, whichever node owns them.
import { errorCode, errorMessage, forEachConcurrent, isKind, log } from '../../core/index.js';
import type { SandboxRecord } from '../../formats/index.js';
import { type Repository, SandboxCell } from '../../repository/index.js';
import { sandboxNotFound } from './states.js';
import { decodeData, type SandboxData } from './stored.js';

const CONCURRENT_READS = 32;

export interface FoundSandbox {
  cell: SandboxCell;
  record: SandboxRecord;
  data: SandboxData;
}

async function readRecord(repository: Repository, id: string, signal?: AbortSignal): Promise<FoundSandbox | undefined> {
  const cell = new SandboxCell(repository, id);
  const record = await cell.read(signal);
  return record && { cell, record, data: decodeData(id, record) };
}

export async function requireRecord(repository: Repository, id: string, signal?: AbortSignal): Promise<FoundSandbox> {
  const found = await readRecord(repository, id, signal);
  if (found) return found;
  throw sandboxNotFound(id);
}

/** Those of the records that exist and are wanted. One that cannot be read is listed with no value. */
export async function readRecords(
  repository: Repository,
  ids: Iterable<string> | AsyncIterable<string>,
  isWanted: (record: SandboxRecord) => boolean,
  signal?: AbortSignal,
): Promise<Map<string, FoundSandbox | undefined>> {
  const all = new Map<string, FoundSandbox | undefined>();
  await forEachConcurrent(ids, CONCURRENT_READS, async (id) => {
    try {
      const found = await readRecord(repository, id, signal);
      if (found && isWanted(found.record)) all.set(id, found);
    } catch (error) {
      if (!isKind(error, 'damaged') && errorCode(error) !== 'newer-format') throw error;
      log.warn(`Sandbox ${id} is left out: ${errorMessage(error)}`);
      all.set(id, undefined);
    }
  });
  return all;
}
