import { formatSize, type Progress } from '../core/index.js';
import { printable } from './output.js';

const REDRAW_MS = 100;
const BAR_COLUMNS = 24;
const ERASE_LINE = '\r\x1b[K';
const TIME_UNITS = [
  [86_400_000, 'days'],
  [3_600_000, 'h'],
  [60_000, 'min'],
] as const;

/** One line of progress, on a terminal only. */
export class ProgressBar {
  #drawnAtMs = 0;
  #isVisible = false;

  constructor(private readonly terminal: NodeJS.WriteStream) {}

  show({ phase, done, total, unit, remainingMs }: Progress): void {
    if (!this.terminal.isTTY || Date.now() - this.#drawnAtMs < REDRAW_MS) return;
    this.#drawnAtMs = Date.now();
    this.#isVisible = true;
    const amount = (count: number): string => (unit ? `${count} ${unit}` : formatSize(count));
    let line = done > 0 ? `${phase} ${amount(done)}` : phase;
    if (total) {
      const bar = '='.repeat(Math.round(Math.min(1, done / total) * BAR_COLUMNS)).padEnd(BAR_COLUMNS);
      line = `${phase} [${bar}] ${unit ? done : amount(done)} of ${amount(total)}`;
    }
    if (remainingMs) line += `, ${roughly(remainingMs)} left`;
    this.terminal.write(ERASE_LINE + printable(line).slice(0, (this.terminal.columns || 80) - 1));
  }

  clear(): void {
    if (this.#isVisible) this.terminal.write(ERASE_LINE);
    this.#isVisible = false;
  }
}

function roughly(ms: number): string {
  const [unitMs, unit] = TIME_UNITS.find(([length]) => ms >= 2 * length) ?? [1000, 's'];
  return `about ${Math.ceil(ms / unitMs)} ${unit}`;
}
