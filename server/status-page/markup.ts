// The pieces that the page's sections share. `html` escapes every value that is not itself markup.
import { html } from 'hono/html';

export type Markup = ReturnType<typeof html>;

export const NOTHING = '–';

export function sum<T>(items: readonly T[], amountOf: (item: T) => number): number {
  return items.reduce((total, item) => total + amountOf(item), 0);
}

export function formatCount(count: number): string {
  return count.toLocaleString('en');
}

export function formatMs(ms: number): string {
  return ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function formatAge(sinceMs: number): string {
  const minutes = Math.floor((Date.now() - sinceMs) / 60_000);
  if (minutes < 1) return 'just now';
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / (24 * 60))} days ago`;
}

/** Amounts laid end to end, in the legend's colours. It is SVG, since the policy allows no style attribute. */
export function bar(amounts: readonly number[], whole = sum(amounts, Number)): Markup {
  const percent = (amount: number): string => `${whole > 0 ? ((100 * amount) / whole).toFixed(2) : 0}%`;
  const segments = amounts.map((amount, index) => {
    const before = sum(amounts.slice(0, index), Number);
    return html`<rect class="tone-${index}" x="${percent(before)}" width="${percent(amount)}" height="100%"/>`;
  });
  return html`<svg class="bar" aria-hidden="true">${segments}</svg>`;
}

/** The first `toned` rows are the legend of a bar. */
export function facts(rows: ReadonlyArray<readonly [label: string, value: string]>, toned: number): Markup {
  return html`<dl>${rows.map(
    ([label, value], index) =>
      html`<div><dt><i class="${index < toned ? `tone-${index}` : ''}"></i>${label}</dt><dd>${value}</dd></div>`,
  )}</dl>`;
}

/** Headings from `firstNumber` on are set to the right, as cells of class `number` are. */
export function table(headings: readonly string[], firstNumber: number, rows: readonly Markup[]): Markup {
  const cells = headings.map((text, index) => html`<th class="${index < firstNumber ? '' : 'number'}">${text}</th>`);
  return html`<table><thead><tr>${cells}</tr></thead><tbody>${rows}</tbody></table>`;
}

export function section(id: string, title: string, note: string, content: Markup): Markup {
  return html`<section id="${id}"><header><h2>${title}</h2><p>${note}</p></header>${content}</section>`;
}

export function empty(text: string): Markup {
  return html`<p class="empty">${text}</p>`;
}
