import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { z as classic } from 'zod';
import * as mini from 'zod/mini';
import { atMost, firstFault, parseJson } from '../../core/index.js';

describe.each([
  ['zod', classic],
  ['zod/mini', mini],
])('a limited list or map of %s', (_name, z) => {
  function counting() {
    const seen = [];
    return { seen, entry: z.number().check(z.refine((value) => seen.push(value) && value < 3, 'too high')) };
  }

  it('refuses one that is too long before it looks at an entry', () => {
    const { seen, entry } = counting();
    const list = z.array(entry).check(atMost(2));
    const map = z.record(z.string(), entry).check(atMost(2));
    const object = z.object({ a: entry }).check(atMost(2));
    for (const { error } of [list.safeParse([0, 0, 0]), ...[map, object].map((s) => s.safeParse({ a: 0, b: 0, c: 0 }))])
      expect(firstFault(error.issues)).toBe('body: It has more than 2 entries');
    expect(seen).toEqual([]);
  });

  it('stops at the first bad entry, at any depth and in a copy of the schema', () => {
    const { seen, entry } = counting();
    const schema = z.record(z.string(), z.array(entry).check(atMost(9)).clone()).check(atMost(Infinity));
    const { error } = schema.clone().safeParse({ a: [0], b: [1, 5, 6], c: [7] });
    expect(error.issues).toHaveLength(1);
    expect(firstFault(error.issues)).toBe('b.1: too high');
    expect(seen).toEqual([0, 1, 5]);
  });

  it('takes and gives what the schema does without a limit', () => {
    const entry = z.union([z.number(), z.pipe(z.string(), z.transform(Number)), z.object({ a: z.optional(z.null()) })]);
    const anything = fc.anything({ key: fc.constantFrom('a', 'b', '1', '__proto__', 'constructor'), withDate: true });
    for (const schema of [z.array(entry), z.record(z.string(), entry), z.record(z.enum(['a', 'b']), entry)]) {
      const limited = schema.check(atMost(100));
      const same = (value) => void expect(limited.safeParse(value).data).toEqual(schema.safeParse(value).data);
      fc.assert(fc.property(anything, same), { seed: 1, numRuns: 300 });
    }
  });
});

it('keeps a complaint short', () => {
  const { error } = classic.record(classic.string(), classic.strictObject({})).safeParse({
    ['k'.repeat(9999)]: { ['u'.repeat(9999)]: 1 },
  });
  expect(firstFault(error.issues).length).toBeLessThan(500);
});

it('counts the values of JSON, and not what its strings hold', () => {
  const texts = ['a\\', '",[{'.repeat(100), 'é'];
  expect(parseJson(Buffer.from(JSON.stringify(texts)), 3)).toEqual(texts);
  for (const json of [JSON.stringify([...texts, 0]), '[[[[', '{"a":{"a":{"a":{'])
    expect(() => parseJson(Buffer.from(json), 3)).toThrow('more than 3 values');
  expect(() => parseJson(Buffer.from('[{"a":1,"b":2}]'), 9, 1)).toThrow('more than 1 keys');
  expect(() => parseJson(Buffer.from('['.repeat(257) + ']'.repeat(257)))).toThrow('256 levels');
  expect(parseJson(Buffer.from(JSON.stringify(Array(999).fill([{}]))))).toHaveLength(999);
});
