import { formatReference, SnapyardError } from '../core/index.js';
import { buildList, type ListRequest, type ListResult, type Node } from '../node/index.js';
import type { Invocation } from './action.js';
import { readListFile } from './list-file.js';
import { formatTable } from './output.js';
import { printRows } from './print-rows.js';

/** Each failure is also reported when it happens, and --json has them all. */
const MAX_TABLE_ROWS = 1000;

/** `build --list`. It ends with a table of the failures, and with the first one's exit status. */
export async function buildFromList(
  node: Node,
  invocation: Invocation,
  path: string,
  request: ListRequest,
): Promise<void> {
  const { signal, onProgress, isJson, note, print } = invocation;
  const onResult = (result: ListResult): void => {
    const name = formatReference(result);
    if ('error' in result) note(`${name} failed: ${result.error}`);
    else if (!isJson) print(result, `${name} is ${result.id}${result.unchanged ? ' already' : ''}`);
  };
  const counts = { built: 0, unchanged: 0, failed: 0 };
  const failures: Array<Extract<ListResult, { error: string }>> = [];
  const list = await readListFile(path, signal);
  async function* counted(): AsyncGenerator<ListResult> {
    for await (const result of buildList(node, list, request, { signal, onProgress, onResult })) {
      if ('id' in result) counts[result.unchanged ? 'unchanged' : 'built']++;
      else if (++counts.failed <= MAX_TABLE_ROWS) failures.push(result);
      yield result;
    }
    note(`${counts.built} built, ${counts.unchanged} there already, ${counts.failed} failed.`);
  }
  if (isJson) await printRows(counted(), 'json');
  else for await (const _shownAlready of counted());

  const [first] = failures;
  if (!first) return;
  const rows = failures.map((failure) => [formatReference(failure), failure.source, failure.error]);
  for (const line of formatTable([['NAME', 'SOURCE', 'ERROR'], ...rows]).split('\n')) note(line);
  if (counts.failed > rows.length) note(`and ${counts.failed - rows.length} more`);
  const message = `${counts.failed} of ${counts.built + counts.unchanged + counts.failed} images failed.`;
  throw new SnapyardError(first.errorKind, 'builds-failed', message, 'Run the list again to build only those.');
}
