// What the daemon and a job's process say to each other.
import type { BuildRequest } from '../../builder/index.js';
import type { ErrorData, Progress, RefName, Settings } from '../../core/index.js';
import type { ImageList, ListRequest, ListResult, PulledSnapshot } from '../../node/index.js';
import type { CheckReport, PruneOptions, PruneReport, Usage } from '../../repository/index.js';

/** How long a job may take to clean up when it is told to stop, or when the daemon has died. */
export const STOP_WAIT_MS = 10_000;

export type PrunePolicy = Omit<PruneOptions, 'signal' | 'onProgress' | 'localFiles'>;

export type Work =
  | { kind: 'build'; request: BuildRequest; moreNames: RefName[] }
  | { kind: 'build-list'; list: ImageList; request: ListRequest }
  | { kind: 'pull'; refs: string | string[]; isHotOnly: boolean | undefined }
  | { kind: 'prune'; policy: PrunePolicy }
  | { kind: 'check'; readShare: number | undefined }
  | { kind: 'usage'; pattern: string | undefined; isByName: boolean | undefined; limit?: number | undefined };

export type WorkResult =
  | { id: string }
  | { images: ListResult[] }
  | PulledSnapshot
  | { snapshots: PulledSnapshot[] }
  | PruneReport
  | CheckReport
  | Usage;

export interface Assignment {
  settings: Settings;
  work: Work;
}

/** `step` is the step of a build that failed. */
export type WorkFailure = ErrorData & { step?: number };

export interface LogLine {
  level: 'info' | 'warn';
  message: string;
  step: number | undefined;
}

export type Report = { progress: Progress } | { log: LogLine } | { result: WorkResult } | { failure: WorkFailure };
