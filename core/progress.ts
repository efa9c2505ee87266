/** How far one phase of long work has come. `done` and `total` count bytes unless `unit` says otherwise. */
export interface Progress {
  phase: string;
  done: number;
  total?: number;
  unit?: string;
  /** An estimate, where there is one. */
  remainingMs?: number | undefined;
}

/** What every long operation accepts. */
export interface WorkOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}
