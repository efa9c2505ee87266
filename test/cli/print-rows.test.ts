import { expect, it, vi } from 'vitest';
import { printRows } from '../../cli/print-rows.js';
import { warnOfSkipped } from '../../core/index.js';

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

it('escapes the control characters that JSON allows, in rows and in warnings', async () => {
  const [path, escaped] = ['\x7f\x9b2Jé', '"\\u007f\\u009b2Jé"'];
  expect(await printed([{ path }], 'json')).toContain(escaped);
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  warnOfSkipped(Buffer.from(path));
  const warning = write.mock.calls[0]?.[0];
  write.mockRestore();
  expect(warning).toContain(escaped);
});
