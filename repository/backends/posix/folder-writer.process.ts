// Writes to a repository's folder for its parent, and ends with it.
import { answerCalls, present } from '../../../core/index.js';
import type { CallOptions, StagedWrite } from '../backend.js';
import { PosixBackend } from './posix-backend.js';

const backend = new PosixBackend(present(process.argv[2]));
const calls = new Map<number, AbortController>();

function run<T>(id: number, work: (options: CallOptions) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  calls.set(id, controller);
  return work({ signal: controller.signal }).finally(() => calls.delete(id));
}

const writer = {
  put: (id: number, key: string, bytes: Buffer, expendable?: boolean) =>
    run(id, (options) => backend.put(key, bytes, { ...options, expendable })),
  create: (id: number, key: string, bytes: Buffer) => run(id, (options) => backend.create(key, bytes, options)),
  replaceCell: (id: number, key: string, bytes: Buffer, version: string | undefined) =>
    run(id, (options) => backend.replaceCell(key, bytes, version, options)),
  stage: (id: number, key: string, bytes: Buffer) => run(id, (options) => backend.stage(key, bytes, options)),
  completeStaged: (id: number, staged: StagedWrite) => run(id, (options) => backend.completeStaged(staged, options)),
  abortStaged: (id: number, staged: StagedWrite) => run(id, (options) => backend.abortStaged(staged, options)),
  delete: (id: number, keys: readonly string[]) => run(id, (options) => backend.delete(keys, options)),
  nowMs: (id: number) => run(id, (options) => backend.nowMs(options)),
  abort: (id: number) => calls.get(id)?.abort(),
};
export type FolderWriter = typeof writer;

// A service manager signals all of a daemon's processes, and the daemon still has its sandboxes to commit.
process.on('SIGTERM', () => {});
// An ordinary exit would wait for the threads that are stuck.
const end = (): void => void process.kill(process.pid, 'SIGKILL');
process.on('disconnect', end);
if (!process.connected) end();
answerCalls(writer);
