import type { Command } from 'commander';
import { formatSize } from '../../core/index.js';
import { cacheStats, clearCache, listCachedSnapshots } from '../../node/index.js';
import { addExamples, setAction } from '../action.js';
import { formatTable } from '../output.js';

export function define(command: Command): void {
  command.description("show or empty this node's cache");
  addExamples(command, 'snapyard cache ls', 'snapyard cache stats --json');

  const list = command
    .command('ls')
    .description('list the snapshots that were read here, and how much of each is held');
  addExamples(list, 'snapyard cache ls');
  setAction(list, async ({ settings, print }) => {
    const snapshots = await listCachedSnapshots(settings);
    const rows = snapshots.map(({ id, names, cachedBytes, complete, hot }) => {
      const partial = hot ? 'hot set' : 'some';
      return [id, names.join(','), formatSize(cachedBytes), complete ? 'all' : partial];
    });
    print(snapshots, formatTable([['ID', 'NAMES', 'CACHED', 'HOLDS'], ...rows]));
  });

  const stats = command.command('stats').description('show the space in use, by kind of data');
  addExamples(stats, 'snapyard cache stats');
  setAction(stats, async ({ settings, print }) => {
    const result = await cacheStats(settings);
    const rows = Object.entries(result.kinds).map(([kind, { count, bytes }]) => [kind, `${count}`, formatSize(bytes)]);
    const summary = `${result.directory} uses ${formatSize(result.usedBytes)} of ${formatSize(result.boundBytes)}`;
    print(result, `${summary}\n\n${formatTable([['KIND', 'COUNT', 'SIZE'], ...rows])}`);
  });

  const clear = command.command('clear').description('empty the cache; what is running goes on');
  addExamples(clear, 'snapyard cache clear');
  setAction(clear, async ({ settings, print }) => {
    const freedBytes = await clearCache(settings);
    print({ freedBytes }, `Freed ${formatSize(freedBytes)}`);
  });
}
