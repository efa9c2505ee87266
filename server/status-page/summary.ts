// The three cards at the top: storage, cache and restores.
import { html } from 'hono/html';
import { formatSize } from '../../core/index.js';
import { bar, empty, facts, formatAge, formatCount, formatMs, type Markup, section, sum } from './markup.js';
import type { NodeFigures, RepositoryStatus, Start, StatusReport } from './report.js';

const PHASES = { prepare: 'Preparing', vmm: 'Loading the VM', agent: 'Reaching the guest' };

function headline(figure: string, words: string): Markup {
  return html`<p class="headline"><strong>${figure}</strong> ${words}</p>`;
}

function storageCard(repository: RepositoryStatus | null): Markup {
  const usage = repository?.usage;
  if (!usage) return section('storage', 'Storage', '', empty('Not measured yet.'));
  const { storedBytes, logicalBytes, sharedBytes, reclaimableBytes } = usage;
  const otherBytes = Math.max(0, storedBytes - sharedBytes - reclaimableBytes);
  const rows = [
    ['Shared between names', formatSize(sharedBytes)],
    ['Not shared', formatSize(otherBytes)],
    ['Prune would free', formatSize(reclaimableBytes)],
    ['Snapshots and build steps', formatCount(usage.snapshots)],
  ] as const;
  const content = html`${headline(formatSize(storedBytes), `stored, for ${formatSize(logicalBytes)} logical`)}
    ${bar([sharedBytes, otherBytes, reclaimableBytes])}${facts(rows, 3)}`;
  return section('storage', 'Storage', `measured ${formatAge(usage.measuredMs)}`, content);
}

function cacheCard(nodes: readonly NodeFigures[]): Markup {
  const total = (counter: keyof NodeFigures['cache']): number => sum(nodes, ({ cache }) => cache[counter]);
  const reads = total('hits') + total('misses');
  if (reads === 0) return section('cache', 'Cache', '', empty('No guest has read anything yet.'));
  const rows = [
    ['From the cache', formatSize(total('cacheBytes'))],
    ['From peers', formatSize(total('peerBytes'))],
    ['From the store', formatSize(total('storeBytes'))],
    ['Misses', formatCount(total('misses'))],
  ] as const;
  const hitPercent = Math.floor((1000 * total('hits')) / reads) / 10;
  const content = html`${headline(`${hitPercent}%`, `of ${formatCount(reads)} reads were hits`)}
    ${bar([total('cacheBytes'), total('peerBytes'), total('storeBytes')])}${facts(rows, 3)}`;
  return section('cache', 'Cache', nodes.length > 1 ? 'since each node started' : 'since the node started', content);
}

function restoreCard(starts: readonly Start[]): Markup {
  if (starts.length === 0) return section('restores', 'Restores', '', empty('No sandbox has started yet.'));
  const percentile = (share: number, timeOf: (start: Start) => number): number =>
    starts.map(timeOf).sort((a, b) => a - b)[Math.ceil(share * starts.length) - 1] ?? 0;
  const phases = Object.entries(PHASES).map(([phase, label]) => ({
    label,
    ms: percentile(0.5, ({ phaseMs }) => phaseMs[phase] ?? 0),
  }));
  const total = (share: number): string => formatMs(percentile(share, ({ totalMs }) => totalMs));
  const rows = phases.map(({ label, ms }) => [label, formatMs(ms)] as const);
  const content = html`${headline(total(0.5), 'median, to a guest that answers')}
    ${bar(phases.map(({ ms }) => ms))}${facts([...rows, ['95th percentile', total(0.95)]], 3)}`;
  return section('restores', 'Restores', `the last ${formatCount(starts.length)}`, content);
}

export function summary({ repository, nodes }: StatusReport): Markup {
  const starts = nodes.flatMap((node) => node.starts);
  return html`<div class="cards">${storageCard(repository)}${cacheCard(nodes)}${restoreCard(starts)}</div>`;
}
