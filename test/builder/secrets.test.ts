import { join } from 'node:path';
import fc from 'fast-check';
import { expect, it, vi } from 'vitest';
import { OutputLines } from '../../builder/steps/output-lines.js';
import { readSecrets } from '../../cli/secrets.js';
import { scratchDir } from '../support/scratch.js';
import { writeFiles } from './build-recipe.js';

it('hides a secret wherever the output is cut, also in a line that is too long', () => {
  const property = fc.property(
    fc.integer({ min: 8150, max: 8250 }),
    fc.integer({ min: 1, max: 40 }),
    (before, step) => {
      const shown: string[] = [];
      const data = Buffer.from(`${'.'.repeat(before)}secret-value${'.'.repeat(50)}`);
      {
        using lines = new OutputLines((line) => shown.push(line), [Buffer.from('secret-value\r\n')]);
        for (let at = 0; at < data.length; at += step)
          lines.write({ stream: 'stdout', data: data.subarray(at, at + step) });
      }
      expect(shown.join('').replaceAll('.', '')).toBe('***');
    },
  );
  fc.assert(property, { seed: 20 });
});

it("reads secrets in Docker's spellings, and names the cause without the value", async () => {
  const folder = writeFiles(scratchDir(), { key: 'from a file', large: Buffer.alloc(600_000) });
  vi.stubEnv('NAMED', 'from a variable');
  const entries = [`id=a,src=${join(folder, 'key')}`, 'id=b,env=NAMED', 'id=NAMED', 'type=env,id=c,source=NAMED'];
  expect([...(await readSecrets(entries)).values()].map(String)).toEqual([
    'from a file',
    ...Array(3).fill('from a variable'),
  ]);
  for (const [entry, cause] of [
    ['hunter2', 'has no id'],
    ['id=a,env=NOT_SET_ANYWHERE', 'is not set'],
    [`id=a,src=${join(folder, 'absent')}`, 'cannot be read'],
    [`id=a,src=${join(folder, 'large')}`, 'is over'],
  ]) {
    const error = await readSecrets([entry]).catch((thrown) => thrown);
    expect([error.code, error.message.includes(cause), error.message.includes('hunter2')]).toEqual([
      'bad-secret',
      true,
      false,
    ]);
  }
});
