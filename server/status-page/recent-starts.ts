import type { ListedNode } from '../../client/index.js';
import type { TimingEvent } from '../../runtime/index.js';
import type { Start } from './report.js';

const KEPT_STARTS = 200;

/** A node's latest creates and resumes. */
export class RecentStarts {
  readonly latest: Start[] = [];
  #count = 0;

  record({ operation, totalMs, phaseMs }: TimingEvent): void {
    if (operation !== 'create' && operation !== 'resume') return;
    this.#count++;
    if (this.latest.push({ operation, totalMs, phaseMs }) > KEPT_STARTS) this.latest.shift();
  }

  summary(): ListedNode['starts'] {
    const sorted = this.latest.map(({ totalMs }) => totalMs).sort((a, b) => a - b);
    const at = (share: number): number => Math.round(sorted[Math.floor(sorted.length * share)] ?? 0);
    return { count: this.#count, medianMs: at(0.5), p99Ms: at(0.99) };
  }
}
