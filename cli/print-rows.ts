import { once } from 'node:events';
import { escapeControls } from '../core/index.js';
import { formatTable } from './output.js';

/** A shorter list is printed whole or not at all. Columns are aligned within each batch. */
const BATCH_ROWS = 1000;

/** Prints any number of rows as they come: as one JSON array, or else as a table. */
export async function printRows<Row>(
  rows: AsyncIterable<Row> | Iterable<Row>,
  table: { header: string[]; cellsOf(row: Row): string[] } | 'json',
): Promise<void> {
  let printed = 0;
  const print = async (batch: Row[]): Promise<void> => {
    const text =
      table === 'json'
        ? (printed === 0 ? '[' : ',') + escapeControls(JSON.stringify(batch, null, 2)).slice(1, -2)
        : `${formatTable([...(printed === 0 ? [table.header] : []), ...batch.map(table.cellsOf)])}\n`;
    printed += batch.length;
    if (!process.stdout.write(text)) await once(process.stdout, 'drain');
  };
  const batch: Row[] = [];
  for await (const row of rows) if (batch.push(row) === BATCH_ROWS) await print(batch.splice(0));
  if (batch.length > 0 || printed === 0) await print(batch);
  if (table === 'json') process.stdout.write(printed === 0 ? ']\n' : '\n]\n');
}
