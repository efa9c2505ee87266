import { formatSize, MiB } from '../../core/index.js';
import type { LogEntry } from '../routes/template-routes.js';

const MAX_LOG_BYTES = MiB;
const ENTRY_BYTES = 64;

/** One build's log. A guest writes most of it, so it is bounded: past that, only the steps are noted. */
export class BuildLogBook {
  readonly entries: LogEntry[] = [];
  #outputBytes = 0;

  add(message: string, step?: string, level: LogEntry['level'] = 'info'): void {
    this.entries.push({ timestamp: new Date().toISOString(), level, message, step });
  }

  addOutput(line: string, step: string): void {
    if (this.#outputBytes > MAX_LOG_BYTES) return;
    this.#outputBytes += line.length + ENTRY_BYTES;
    if (this.#outputBytes <= MAX_LOG_BYTES) this.add(line, step);
    else this.add(`The output is over ${formatSize(MAX_LOG_BYTES)}, so the rest is left out.`, step, 'warn');
  }
}
