import type { z } from 'zod';
import type { ListedSandbox, SandboxQuery } from '../../client/index.js';
import { badInput, formatReference, isKind, parseRefName, type RefName } from '../../core/index.js';
import { NEXT_TOKEN_HEADER } from '../http/declare.js';
import { referenceOfTemplate } from './names.js';

export interface Page<Item> {
  items: Item[];
  headers: Record<string, string>;
}

/** `sorted` holds more than `limit` items when there is another page. */
export function pageOf<Item>(sorted: Item[], limit: number, placeOfItem: (item: Item) => string): Page<Item> {
  const last = sorted.length > limit ? sorted[limit - 1] : undefined;
  const headers: Record<string, string> = last
    ? { [NEXT_TOKEN_HEADER]: Buffer.from(placeOfItem(last)).toString('base64url') }
    : {};
  return { items: sorted.slice(0, limit), headers };
}

export function placeOfToken(nextToken: string, shape: RegExp): string {
  const place = Buffer.from(nextToken, 'base64url').toString();
  if (shape.test(place)) return place;
  throw badInput('bad-token', 'That is not a nextToken of this list.', `Send the last ${NEXT_TOKEN_HEADER} as it is.`);
}

/** `find` gives refs in order, from after a name. */
export async function pageOfRefs<Item extends RefName>(
  { limit, nextToken }: { limit: number; nextToken?: string },
  find: (after: RefName | undefined) => AsyncIterable<Item>,
): Promise<Page<Item>> {
  const found: Item[] = [];
  for await (const ref of find(nextToken ? parseRefName(placeOfToken(nextToken, /:/)) : undefined)) {
    if (found.push(ref) > limit) break;
  }
  return pageOf(found, limit, ({ name, tag }) => formatReference({ name, tag }));
}

function decodeOnceMore(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function matchesTemplate(wanted: string): (sandbox: ListedSandbox) => boolean {
  try {
    const reference = referenceOfTemplate(wanted);
    if ('id' in reference) return ({ buildID }) => buildID === reference.id;
    if (wanted.includes(':')) return ({ template }) => template === formatReference(reference);
    return ({ alias }) => alias === reference.name;
  } catch (error) {
    if (isKind(error, 'bad-input')) return () => false;
    throw error;
  }
}

const placeOf = ({ startedAt, sandboxID }: ListedSandbox): string => `${startedAt} ${sandboxID}`;
const compare = (a: string, b: string, order: 'asc' | 'desc'): number =>
  a === b ? 0 : a < b === (order === 'asc') ? -1 : 1;

/** The token names a place in the order, so it holds on any node and while sandboxes come and go. */
export function pageOfSandboxes(all: ListedSandbox[], query: z.output<typeof SandboxQuery>): Page<ListedSandbox> {
  return pageOfOrdered(
    all.toSorted((a, b) => compare(placeOf(a), placeOf(b), query.order)),
    query,
  );
}

/** For sandboxes that come in the query's order. It takes no more of them than it needs. */
export function pageOfOrdered(
  ordered: Iterable<ListedSandbox>,
  query: z.output<typeof SandboxQuery>,
): Page<ListedSandbox> {
  const { state, metadata, template, startedAfter, order, limit, nextToken } = query;
  const states = (state || 'running,paused').split(',');
  const pairs = [...new URLSearchParams(metadata)].map((pair) => pair.map(decodeOnceMore));
  const isOfTemplate = template ? matchesTemplate(template) : () => true;
  const after = nextToken ? placeOfToken(nextToken, /^\S+Z \w+$/) : undefined;
  const matches = (sandbox: ListedSandbox): boolean =>
    states.includes(sandbox.state) &&
    pairs.every(([key = '', value]) => sandbox.metadata[key] === value) &&
    isOfTemplate(sandbox) &&
    (startedAfter === undefined || Date.parse(sandbox.startedAt) >= Date.parse(startedAfter)) &&
    (after === undefined || compare(placeOf(sandbox), after, order) > 0);
  const matching: ListedSandbox[] = [];
  for (const sandbox of ordered) if (matches(sandbox) && matching.push(sandbox) > limit) break;
  return pageOf(matching, limit, placeOf);
}
