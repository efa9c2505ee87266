import { symlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { createMemoryFile } from '../../system/memory-file.js';
import type { SpawnOptions } from '../driver.js';
import type { StagedFile } from './diff-staging.js';

export const FIRECRACKER_FLAGS = ['--api-sock', 'api.sock', '--level', 'Warn'];

/** Where one Firecracker lives, in a jail or not, and how files get there. */
export interface Confinement {
  command: [string, ...string[]];
  /** Its working folder, as we see it. */
  folder: string;
  /** Gives files these names in that folder. Only `disk` may be written to. */
  provide(pid: number, files: Readonly<Record<string, string>>): Promise<void>;
  createStagedFiles(pid: number): Promise<[state: StagedFile, memory: StagedFile]>;
}

export function unconfined(firecracker: string, { workDir }: SpawnOptions): Confinement {
  return {
    command: [firecracker, ...FIRECRACKER_FLAGS],
    folder: workDir,
    provide: async (_pid, files) => {
      await Promise.all(Object.entries(files).map(([name, path]) => symlink(resolve(path), join(workDir, name))));
    },
    createStagedFiles: async () => [createMemoryFile('state'), createMemoryFile('memory')],
  };
}
