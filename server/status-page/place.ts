import { html } from 'hono/html';
import { z } from 'zod';
import { queryText } from '../../client/index.js';
import type { Markup } from './markup.js';

const text = queryText.optional();

/** What the page shows. It stands in the address's fragment, so that a link needs no new page, and so no key again. */
export const PLACE = z.object({
  view: z.enum(['names', 'tree', 'files', 'diff']),
  pattern: text,
  ref: text,
  /** The earlier snapshot of a diff. */
  from: text,
  path: text,
  nextToken: text,
});

export type Place = z.infer<typeof PLACE>;

export function link(place: Place, content: Markup | string): Markup {
  const fields = Object.entries(place).flatMap(
    ([name, value]): Array<[string, string]> => (value ? [[name, value]] : []),
  );
  return html`<a href="#${new URLSearchParams(fields).toString()}">${content}</a>`;
}

/** Leads to `place`, with one field as the user has typed it. */
export function placeForm(place: Place, field: keyof Place, label: string, action: string): Markup {
  const inputs = Object.entries(place).map(([name, value]) =>
    name === field || !value ? '' : html`<input type="hidden" name="${name}" value="${value}">`,
  );
  return html`<form class="place">${inputs}<label>${label} <input name="${field}" value="${place[field] ?? ''}"></label>
    <button>${action}</button></form>`;
}
