import type { NodeStorage } from '../../cache/index.js';
import type { Settings, WorkOptions } from '../../core/index.js';
import type { DiskSizing } from '../../formats/index.js';
import type { Repository } from '../../repository/index.js';
import type { BuildLog } from '../recipe/recipe.js';
import type { StepCache } from './step-cache.js';

export interface BuildWork extends WorkOptions {
  onLog?: (entry: BuildLog) => void;
}

/** What every part of one build shares. */
export interface BuildContext {
  settings: Settings;
  repository: Repository;
  storage: NodeStorage;
  stagingDir: string;
  cache: StepCache;
  /** What the user asked of the disk. */
  sizing: DiskSizing;
  work: BuildWork;
}
