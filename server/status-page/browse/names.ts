import { html } from 'hono/html';
import { formatReference, formatSize } from '../../../core/index.js';
import { listNames, type Node } from '../../../node/index.js';
import { pageOfRefs } from '../../routes/paging.js';
import { empty, formatAge, type Markup, section, table } from '../markup.js';
import { link, type Place, placeForm } from '../place.js';
import { forkTable } from '../tables.js';
import { MAX_TREE_NAMES, readTemplateTree } from '../template-tree.js';
import { nextPageLink, pagingOf } from './pager.js';

const NO_MATCH = 'No name matches.';

const filter = ({ view, pattern }: Place): Markup =>
  placeForm({ view, pattern }, 'pattern', 'Name or pattern', 'Filter');

export async function namesView(node: Node, place: Place, signal: AbortSignal): Promise<Markup> {
  const paging = pagingOf(place);
  const query = { pattern: place.pattern || undefined, limit: paging.limit + 1, signal };
  const page = await pageOfRefs(paging, (after) => listNames(node, { ...query, after }));
  const rows = page.items.map(({ name, tag, id, labels, size, createdAt }) => {
    const ref = formatReference({ name, tag });
    const labelText = Object.entries(labels).map((label) => label.join('='));
    return html`<tr><td class="text">${link({ view: 'files', ref }, ref)}</td><td class="id">${id}</td>
      <td class="text">${labelText.join(', ')}</td><td class="number">${formatSize(size)}</td>
      <td class="number">${formatAge(Date.parse(createdAt))}</td></tr>`;
  });
  const list = rows.length > 0 ? table(['Name', 'Snapshot', 'Labels', 'Logical', 'Made'], 3, rows) : empty(NO_MATCH);
  return section('names', 'Names', '', html`${filter(place)}${list}${nextPageLink(place, page)}`);
}

export async function treeView({ repository }: Node, place: Place, signal: AbortSignal): Promise<Markup> {
  const { rows, isCut } = await readTemplateTree(repository, signal, place.pattern || undefined);
  const note = isCut ? `the first ${MAX_TREE_NAMES} names that match` : '';
  return section(
    'tree',
    'Fork tree',
    note,
    html`${filter(place)}${rows.length > 0 ? forkTable(rows) : empty(NO_MATCH)}`,
  );
}
