import { html } from 'hono/html';
import { ChunkList, formatSize, KiB } from '../../../core/index.js';
import {
  diffFiles,
  type FileChange,
  type FilesOptions,
  findSnapshot,
  type ListedFile,
  listFiles,
  type Node,
  readFile,
} from '../../../node/index.js';
import { pageOfFiles } from '../../routes/file-paging.js';
import { empty, type Markup, section, table } from '../markup.js';
import { link, type Place, placeForm } from '../place.js';
import { nextPageLink, pagingOf } from './pager.js';

const PREVIEW_BYTES = 64 * KiB;

/** A link to each folder on the way. */
function breadcrumbs(place: Place): Markup {
  const names = place.path?.match(/[^/]+/g) ?? [];
  const { view, ref, from } = place;
  const links = names.map((name, index) => {
    return html`${index > 0 ? '/' : ''}${link({ view, ref, from, path: `/${names.slice(0, index + 1).join('/')}` }, name)}`;
  });
  return html`<p class="crumbs id">${link({ view, ref, from }, '/')}${links}</p>`;
}

function compareForm({ ref, from, path }: Place): Markup {
  return placeForm({ view: 'diff', ref, from, path }, 'from', 'Changes since', 'Compare');
}

function fileRow(ref: string, { path, type, size, mode, uid, gid, modifiedAt, target }: ListedFile): Markup {
  const name = path.slice(path.lastIndexOf('/') + 1);
  return html`<tr><td class="text">${link({ view: 'files', ref, path }, name)}${target === undefined ? '' : ` → ${target}`}</td>
    <td>${type}</td><td class="id">${mode.toString(8).padStart(4, '0')}</td><td>${uid}:${gid}</td>
    <td class="number">${type === 'file' ? formatSize(size) : ''}</td><td class="number">${modifiedAt}</td></tr>`;
}

async function preview(node: Node, ref: string, path: string, options: FilesOptions): Promise<Markup> {
  const chunks = new ChunkList();
  for await (const chunk of readFile(node, ref, path, options)) {
    chunks.push(chunk);
    if (chunks.bytes > PREVIEW_BYTES) break;
  }
  const cut = chunks.bytes > PREVIEW_BYTES ? empty(`These are its first ${formatSize(PREVIEW_BYTES)}.`) : '';
  const bytes = chunks.take().subarray(0, PREVIEW_BYTES);
  // A browser drops the first line break after the tag.
  return bytes.includes(0) ? empty('It is not text.') : html`<pre>${'\n'}${bytes.toString()}</pre>${cut}`;
}

export async function filesView(node: Node, place: Place, options: FilesOptions): Promise<Markup> {
  const { ref = '', path } = place;
  const [{ parent }, page] = await Promise.all([
    findSnapshot(node, ref, options.signal),
    pageOfFiles(pagingOf(place), (resumeAfter) => listFiles(node, ref, { ...options, path, resumeAfter })),
  ]);
  const rows = page.items.map((file) => fileRow(ref, file));
  const list =
    rows.length > 0 ? table(['Name', 'Type', 'Mode', 'Owner', 'Size', 'Modified'], 4, rows) : empty('It is empty.');
  const [first] = page.items;
  const content = first?.type === 'file' && first.path === path ? await preview(node, ref, path, options) : '';
  const controls = html`${compareForm({ ...place, from: parent ?? undefined })}${breadcrumbs(place)}`;
  return section('files', 'Files', ref, html`${controls}${list}${content}${nextPageLink(place, page)}`);
}

function patchLines(patch: string): Markup[] {
  const classOf = (line: string): string => (line.startsWith('+') ? 'added' : line.startsWith('-') ? 'removed' : '');
  // Lines of one kind share an element, which keeps a long patch small.
  const runs = patch.match(/(?:\+[^\n]*\n)+|(?:-[^\n]*\n)+|[^\n]*\n/g) ?? [];
  return runs.map((run) => html`<span class="${classOf(run)}">${run}</span>`);
}

function changeRow({ ref, from }: Place, { path, change, type, patch }: FileChange): Markup {
  const isInBoth = change === 'changed' && type === 'directory';
  const target: Place = isInBoth
    ? { view: 'diff', ref, from, path }
    : { view: 'files', ref: change === 'removed' ? from : ref, path };
  return html`<li><span class="change ${change}">${change}</span> ${link(target, path)}
    ${patch === undefined ? '' : html`<details><summary>Patch</summary><pre>${patchLines(patch)}</pre></details>`}</li>`;
}

export async function diffView(node: Node, place: Place, options: FilesOptions): Promise<Markup> {
  const { ref = '', from = '', path } = place;
  const page = await pageOfFiles(pagingOf(place), (resumeAfter) =>
    diffFiles(node, from, ref, { ...options, path, patch: true, resumeAfter }),
  );
  const rows = page.items.map((change) => changeRow(place, change));
  const list = rows.length > 0 ? html`<ul class="changes">${rows}</ul>` : empty('No file differs.');
  const content = html`${compareForm(place)}${breadcrumbs(place)}${list}${nextPageLink(place, page)}`;
  return section('diff', 'Changes', `from ${from} to ${ref}`, content);
}
