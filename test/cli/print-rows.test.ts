import { expect, it, vi } from 'vitest';
import { printRows } from '../../cli/print-rows.js';

async function printed(...args: Parameters<typeof printRows>) {
  const write = vi.spyOn(process.stdout, 'write').mockReturnValue(true);
  await printRows(...args);
  const text = write.mock.calls.map(([chunk]) => chunk).join('');
  write.mockRestore();
  return text;
}

it.each([0, 1, 1000, 2500])('prints %i rows as one JSON array, or as a table with one header', async (count) => {
  const rows = Array.from({ length: count }, (_, n) => ({ n }));
  expect(await printed(rows, 'json')).toBe(`${JSON.stringify(rows, null, 2)}\n`);
  const table = await printed(rows, { header: ['N'], cellsOf: ({ n }) => [String(n)] });
  expect(table.split('\n')).toEqual(['N', ...rows.map(({ n }) => String(n)), '']);
});
