import { html } from 'hono/html';
import { NEXT_TOKEN_HEADER } from '../../http/declare.js';
import type { Page } from '../../routes/paging.js';
import type { Markup } from '../markup.js';
import { link, type Place } from '../place.js';

export function pagingOf({ nextToken }: Place): { limit: number; nextToken?: string } {
  return { limit: 200, nextToken };
}

export function nextPageLink(place: Place, { headers }: Page<unknown>): Markup {
  const nextToken = headers[NEXT_TOKEN_HEADER];
  return nextToken ? html`<p class="more">${link({ ...place, nextToken }, 'Next page')}</p>` : html``;
}
