import { html } from 'hono/html';
import { formatSize } from '../../core/index.js';
import { bar, empty, formatAge, formatCount, type Markup, NOTHING, section, sum, table } from './markup.js';
import { link } from './place.js';
import { MAX_LISTED_SANDBOXES, type NodeFigures, type SandboxRow, type StatusReport, type TreeRow } from './report.js';
import { MAX_TREE_NAMES } from './template-tree.js';

/** Deeper generations are drawn at this depth. */
const MAX_DRAWN_DEPTH = 12;

function numbers(...texts: string[]): Markup[] {
  return texts.map((text) => html`<td class="number">${text}</td>`);
}

function sizeOrNothing(bytes: number | null | undefined): string {
  return typeof bytes === 'number' ? formatSize(bytes) : NOTHING;
}

function state(name: string): Markup {
  return html`<td><span class="state ${name}">${name}</span></td>`;
}

/** For each row, the class of each line that is drawn before its name. */
function treeLines(rows: readonly TreeRow[]): string[][] {
  const passing: string[] = [];
  return rows.map(({ depth, isLastChild }) => {
    if (depth === 0) return [];
    passing.length = Math.min(depth, MAX_DRAWN_DEPTH) - 1;
    const lines = [...passing, isLastChild ? 'turn' : 'turn pass'];
    passing.push(isLastChild ? '' : 'pass');
    return lines;
  });
}

/** `freedBytes` adds a column, by `name:tag`. Each row leads to its files, and to its changes since its parent row. */
export function forkTable(rows: readonly TreeRow[], freedBytes?: Record<string, number>): Markup {
  const lines = treeLines(rows);
  const ancestors: string[] = [];
  const body = rows.map(({ id, names, depth, logicalBytes, createdMs }, index) => {
    const [ref = id] = names;
    const from = ancestors[depth - 1];
    ancestors[depth] = ref;
    const label = names.length > 0 ? html`<b>${names.join(', ')}</b>` : html`<em>no name</em>`;
    const sizes = [logicalBytes, ...(freedBytes ? [freedBytes[ref]] : [])].map(sizeOrNothing);
    return html`<tr><td class="tree"><div>${lines[index]?.map((line) => html`<i class="${line}"></i>`)}${label}</div></td>
      <td class="id">${id}</td>${numbers(...sizes, createdMs === null ? NOTHING : formatAge(createdMs))}
      <td class="number">${from && link({ view: 'diff', from, ref }, 'Changes')} ${link({ view: 'files', ref }, 'Files')}</td></tr>`;
  });
  return table(['Name', 'Snapshot', 'Logical', ...(freedBytes ? ['Removal would free'] : []), 'Made', ''], 2, body);
}

export function templates({ repository }: StatusReport): Markup {
  const { rows = [], isCut = false } = repository?.tree ?? {};
  if (rows.length === 0) {
    const text = repository?.tree ? 'None yet. Make one with snapyard build.' : 'Not read yet.';
    return section('templates', 'Templates', '', empty(text));
  }
  const note = isCut ? `the first ${MAX_TREE_NAMES} names; snapyard ls --tree has all` : 'and their forks';
  return section('templates', 'Templates', note, forkTable(rows, repository?.usage?.freedBytes ?? {}));
}

function stateOf({ isDiskFull, isDraining, isShortOfMemory }: NodeFigures): string {
  if (isDiskFull) return 'disk-full';
  if (isDraining) return 'draining';
  return isShortOfMemory ? 'memory-short' : 'ready';
}

export function nodes(report: StatusReport): Markup {
  if (report.nodes.length === 0) return section('nodes', 'Nodes', '', empty('No node answers.'));
  const body = report.nodes.map((node) => {
    const { memoryBytes, countedMemoryBytes = memoryBytes, maxMemoryBytes, memoryPauses = 0 } = node;
    const sizes = [memoryBytes, node.usedMemoryBytes, node.reclaimedBytes].map(sizeOrNothing);
    return html`<tr><td><b>${node.id}</b></td>${state(stateOf(node))}<td>${node.vmm}</td>
      <td class="gauge">${bar([countedMemoryBytes], maxMemoryBytes)}
        ${formatSize(countedMemoryBytes)} of ${formatSize(maxMemoryBytes)}</td>
      ${numbers(...sizes, ...[memoryPauses, node.running, node.paused, node.pendingCommits].map(formatCount))}</tr>`;
  });
  const memory = ['Guest memory', 'Promised', 'In use', 'Taken back', 'Paused for it'];
  const headings = ['Node', 'State', 'VMM', ...memory, 'Running', 'Paused', 'Pending commits'];
  return section('nodes', 'Nodes', '', table(headings, 4, body));
}

export function sandboxes(report: StatusReport): Markup {
  if (report.sandboxes.length === 0) return section('sandboxes', 'Sandboxes', '', empty('None.'));
  const body = report.sandboxes.map(
    (row) => html`<tr><td class="id"><b>${row.id}</b></td>${state(row.state)}<td class="text">${row.template}</td>
      <td class="id">${row.forkedFrom ?? NOTHING}</td><td>${row.node ?? NOTHING}</td>
      ${numbers(formatCount(row.cpus), formatSize(row.memoryBytes), formatAge(row.createdMs))}</tr>`,
  );
  const counted = (name: SandboxRow['state']): string =>
    `${formatCount(sum(report.nodes, (node) => node[name]))} ${name}`;
  const notes = [counted('running'), counted('paused'), counted('lost')];
  if (report.repository?.released) notes.push(`${formatCount(report.repository.released)} on no node`);
  if (body.length === MAX_LISTED_SANDBOXES) notes.push(`${MAX_LISTED_SANDBOXES} are listed`);
  const headings = ['Sandbox', 'State', 'Template', 'Forked from', 'Node', 'CPUs', 'Memory', 'Created'];
  return section('sandboxes', 'Sandboxes', notes.join(', '), table(headings, 5, body));
}
