import { MiB } from '../../core/index.js';
import type { Placed } from '../../node/index.js';
import { type Page, pageOf, placeOfToken } from './paging.js';

/** A page of long paths or patches ends early. */
const MAX_PAGE_CHARACTERS = 4 * MiB;

/** `find` gives rows in order, from after a path. A path is bytes, so the token gives back a name that is not UTF-8. */
export async function pageOfFiles<Row extends { path: string; patch?: string }>(
  { limit, nextToken }: { limit: number; nextToken?: string | undefined },
  find: (resumeAfter: string | undefined) => AsyncIterable<Placed<Row>>,
): Promise<Page<Row>> {
  const found: Array<Placed<Row>> = [];
  let [room, characters] = [limit, 0];
  for await (const placed of find(nextToken ? placeOfToken(nextToken, /^\//) : undefined)) {
    if (found.push(placed) > room) break;
    characters += placed.row.path.length + (placed.row.patch?.length ?? 0);
    if (characters > MAX_PAGE_CHARACTERS) room = found.length;
  }
  const { items, headers } = pageOf(found, room, ({ place }) => place);
  return { items: items.map(({ row }) => row), headers };
}
